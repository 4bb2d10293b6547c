"""Between an agent's own Gymnasium spaces and the flat arrays that networks see."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.observations import reader_for
from rl_service.helpers.errors import InputError

MAX_DISCRETE_ACTIONS = 4096
MAX_ACTION_BOUND = 1e30  # some environments write "unbounded" as the largest float


class AgentCodec:
    """Flattens one agent's observations, and turns an index or a vector in [-1, 1] into its action."""

    def __init__(
        self, agent: str, observation_space: spaces.Space, action_space: spaces.Space, crop: bool = False
    ) -> None:
        self.agent, self.observation_space, self.action_space, self.crop = agent, observation_space, action_space, crop
        try:
            self._read = reader_for(observation_space, crop)
        except ValueError as error:
            raise InputError(f"no algorithm can read the observations of agent '{agent}': {error}") from None
        self.observation_size, self.image_shape = self._read.size, self._read.image_shape
        self.discrete = not isinstance(action_space, spaces.Box)
        self.action_size = _action_size(agent, action_space)
        self._observes_dict = isinstance(observation_space, spaces.Dict)
        if isinstance(action_space, spaces.Box):
            low, high = action_space.low.astype(float), action_space.high.astype(float)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self._start = int(action_space.start) if isinstance(action_space, spaces.Discrete) else None

    def encode(self, observation: Any, info: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """The flat float32 observation, and the mask of legal actions if the observation or `info` holds one."""
        try:
            mask = info.get("action_mask")
            if isinstance(observation, dict):
                mask = observation.get("action_mask", mask)
                if not self._observes_dict:  # PettingZoo's tutorial leaves the mask out of the space
                    observation = observation.get("observation", observation)
            return self._read(observation), None if mask is None or not self.discrete else self._legal(mask)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"agent '{self.agent}' has a bad observation or mask: {error}") from None

    def _legal(self, mask: Any) -> np.ndarray:
        """A MultiDiscrete mask has a part per dimension, apart or joined; or else an entry for each combination."""
        space = self.action_space
        if isinstance(space, spaces.MultiDiscrete):
            mask, counts = _flags(np.concatenate([np.ravel(part) for part in mask])), space.nvec.ravel()
            if len(mask) == counts.sum():
                parts = [_at_least_one(part) for part in np.split(mask, counts.cumsum()[:-1])]
                mask = reduce(np.logical_and.outer, parts)
        legal = _flags(np.ravel(mask))
        if len(legal) != self.action_size:
            raise ValueError(f"{len(legal)} entries in the mask, for {self.action_size} actions")
        return _at_least_one(legal)

    def decode(self, action: Any) -> Any:
        """The action in the agent's own space."""
        if self._start is not None:
            return int(action) + self._start
        space: Any = self.action_space
        if self.discrete:
            digits = np.reshape(np.unravel_index(int(action), space.nvec.ravel()), space.shape)
            return (digits + space.start).astype(space.dtype)
        scaled = self._centre + self._radius * action[: self.action_size].reshape(space.shape)
        scaled = scaled if space.dtype.kind == "f" else scaled.round()
        return np.asarray(np.minimum(np.maximum(scaled, space.low), space.high), space.dtype)


def _flags(mask: np.ndarray) -> np.ndarray:
    if mask.dtype.kind == "f" and not (mask >= 0).all():  # read as flags, one to add to logits would be inverted
        raise ValueError("a mask should hold 1 for a legal action and 0 for the others, and no negative number")
    return mask.astype(bool)


def _at_least_one(legal: np.ndarray) -> np.ndarray:
    """An idle agent, whose mask is all false, takes its first action."""
    return legal if np.count_nonzero(legal) else np.arange(len(legal)) == 0


def _action_size(agent: str, space: spaces.Space) -> int:
    if isinstance(space, spaces.Box):
        if max(np.abs(space.low.astype(float)).max(), np.abs(space.high.astype(float)).max()) > MAX_ACTION_BOUND:
            raise InputError(f"agent '{agent}' has unbounded actions, which no algorithm can do; give its Box bounds")
        return math.prod(space.shape)
    if isinstance(space, spaces.Discrete):
        count = int(space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        count = math.prod(map(int, space.nvec.ravel()))
    else:
        raise InputError(
            f"agent '{agent}' has {type(space).__name__} actions, which no algorithm can do; "
            "make them Discrete, MultiDiscrete or Box"
        )
    if count > MAX_DISCRETE_ACTIONS:
        raise InputError(
            f"agent '{agent}' has {count:,} discrete actions, and no algorithm can do more than {MAX_DISCRETE_ACTIONS}"
        )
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
    """A bound of None, as strict JSON gives an infinite one, is no bound."""
    match data:
        case {"box": [low, high, shape, dtype]}:
            bounds = np.array(low, object), np.array(high, object)
            for bound, infinite in zip(bounds, (-np.inf, np.inf), strict=True):
                bound[bound == None] = infinite  # noqa: E711  (elementwise)
            low, high = (np.full(shape, bound, dtype) for bound in bounds)
            return spaces.Box(low, high, dtype=dtype)
        case {"discrete": [count, start]}:
            return spaces.Discrete(count, start=start)
        case {"multi_discrete": [counts, start]}:
            return spaces.MultiDiscrete(counts, start=start)
        case {"multi_binary": shape}:
            return spaces.MultiBinary(shape)
        case {"tuple": parts}:
            return spaces.Tuple(space_from_json(part) for part in parts)
    return spaces.Dict([(key, space_from_json(part)) for key, part in data["dict"]])
