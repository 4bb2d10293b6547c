"""Teams' weights in one safetensors file, with a header of plain data."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import FORMAT, atomic_write, check_format, strict_json
from rl_service.training.weights import Arrays, checksum


def write_weights(path: Path, teams: Mapping[str, Arrays], /, **header: Any) -> None:
    arrays = {f"{team}/{name}": values for team, own in teams.items() for name, values in own.items()}
    header = {"format": FORMAT, **header, "checksum": checksum(arrays)}
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, {"rl_service": strict_json(header)}))


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = json.loads(file.metadata()["rl_service"]), file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        check_format(header["format"], path)
        if header["checksum"] != checksum(arrays):
            raise safetensors.SafetensorError("its checksum differs")
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a policy of rl-service ({error})") from None
    teams: dict[str, Arrays] = {}
    for key, values in arrays.items():
        team, _, name = key.rpartition("/")
        teams.setdefault(team, {})[name] = values
    return header, teams
