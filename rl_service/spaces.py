"""Between an agent's own Gymnasium spaces and the flat arrays that networks see."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.errors import InputError

MAX_DISCRETE_ACTIONS = 4096


class AgentCodec:
    """Flattens one agent's observations, and turns an index or a vector in [-1, 1] into its action."""

    def __init__(self, agent: str, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_size = spaces.flatdim(observation_space)
        self.image_shape: tuple[int, int, int] | None = None
        self.discrete = not isinstance(action_space, spaces.Box)
        self.action_size = _action_size(agent, action_space)

    def encode(self, observation: Any, info: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The flat float32 observation, and the mask of legal actions."""
        flat = np.asarray(spaces.flatten(self.observation_space, observation), np.float32)
        return flat, np.asarray(info.get("action_mask", np.ones(self.action_size)), bool)

    def decode(self, action: np.ndarray) -> Any:
        """The action in the agent's own space."""
        space = self.action_space
        if isinstance(space, spaces.Box):
            unit = action[: self.action_size].reshape(space.shape)
            scaled = (space.high + space.low) / 2 + unit * (space.high - space.low) / 2
            return np.clip(scaled, space.low, space.high).astype(space.dtype)
        if isinstance(space, spaces.MultiDiscrete):
            digits = np.reshape(np.unravel_index(int(action), space.nvec.ravel()), space.shape)
            return (digits + space.start).astype(space.dtype)
        assert isinstance(space, spaces.Discrete)
        return int(action) + int(space.start)


def _action_size(agent: str, space: spaces.Space) -> int:
    if isinstance(space, spaces.Box):
        if not space.is_bounded():
            raise InputError(f"agent '{agent}' has unbounded actions, which no algorithm can do; give its Box bounds")
        return math.prod(space.shape)
    if isinstance(space, spaces.Discrete):
        count = int(space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        count = math.prod(map(int, space.nvec.ravel()))
    else:
        raise InputError(
            f"agent '{agent}' has {type(space).__name__} actions; every algorithm needs Discrete, MultiDiscrete or Box"
        )
    if count > MAX_DISCRETE_ACTIONS:
        raise InputError(f"agent '{agent}' has {count} discrete actions; the limit is {MAX_DISCRETE_ACTIONS}")
    return count


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    """A space as plain data, so that saved policies need no pickle."""
    match space:
        case spaces.Box():
            return {"box": [_bound(space.low), _bound(space.high), space.shape, space.dtype.name]}  # type: ignore[union-attr]
        case spaces.Discrete():
            return {"discrete": [int(space.n), int(space.start)]}
        case spaces.MultiDiscrete():
            return {"multi_discrete": [space.nvec.tolist(), space.start.tolist()]}
        case spaces.MultiBinary():
            return {"multi_binary": space.shape}
        case spaces.Tuple():
            return {"tuple": [space_to_json(part) for part in space]}
        case spaces.Dict():
            return {"dict": [[key, space_to_json(part)] for key, part in space.items()]}
    raise InputError(f"{type(space).__name__} spaces have no fixed size, so no algorithm can read them")


def _bound(values: np.ndarray) -> Any:
    return values.flat[0].item() if (values == values.flat[0]).all() else values.tolist()


def space_from_json(data: dict[str, Any]) -> spaces.Space:
    match data:
        case {"box": [low, high, shape, dtype]}:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"discrete": [count, start]}:
            return spaces.Discrete(count, start=start)
        case {"multi_discrete": [counts, start]}:
            return spaces.MultiDiscrete(counts, start=start)
        case {"multi_binary": shape}:
            return spaces.MultiBinary(shape)
        case {"tuple": parts}:
            return spaces.Tuple(space_from_json(part) for part in parts)
    return spaces.Dict([(key, space_from_json(part)) for key, part in data["dict"]])
