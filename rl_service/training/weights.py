"""Tensors as NumPy arrays, which is how they are sent and stored."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Arrays = dict[str, np.ndarray]


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: values.detach().cpu().numpy().copy() for name, values in tensors.items()}


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.tensor(values) for name, values in arrays.items()}


def weights_of(teams: Mapping[str, nn.Module]) -> dict[str, Arrays]:
    return {team: to_arrays(module.state_dict()) for team, module in teams.items()}


def load_weights(teams: Mapping[str, nn.Module], weights: Mapping[str, Arrays]) -> None:
    for team, arrays in weights.items():
        teams[team].load_state_dict(to_tensors(arrays))


def named_arrays(teams: Mapping[str, nn.Module]) -> Arrays:
    return {f"{team}/{name}": values for team, arrays in weights_of(teams).items() for name, values in arrays.items()}


def checksum(arrays: Arrays) -> int:
    return zlib.crc32(b"".join(arrays[name].tobytes() for name in sorted(arrays)))
