"""Between an agent's own Gymnasium spaces and the flat arrays that networks see."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.actions import MAX_JOINT, ActionCodec
from rl_service.contract.observations import reader_for
from rl_service.helpers.errors import InputError


class AgentCodec:
    """Flattens one agent's observations and masks, and turns the networks' actions into its own."""

    def __init__(
        self,
        agent: str,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        crop: bool = False,
        joint_up_to: int = MAX_JOINT,
    ) -> None:
        self.agent, self.observation_space, self.action_space, self.crop = agent, observation_space, action_space, crop
        try:
            self.read = reader_for(observation_space, crop)
        except ValueError as error:
            raise InputError(f"no algorithm can read the observations of agent '{agent}': {error}") from None
        self.observation_size, self.image_shape = self.read.size, self.read.image_shape
        self.actions = ActionCodec(agent, action_space, joint_up_to)
        self._observes_dict = isinstance(observation_space, spaces.Dict)

    def encode(
        self, observation: Any, info: Mapping[str, Any], as_bytes: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The flat observation, and the mask of legal actions if the observation or `info` holds one."""
        try:
            mask = info.get("action_mask")
            if isinstance(observation, dict):
                mask = observation.get("action_mask", mask)
                if not self._observes_dict:  # PettingZoo's tutorial leaves the mask out of the space
                    observation = observation.get("observation", observation)
            flat = self.read.as_bytes(observation) if as_bytes else self.read(observation)
            return flat, self.actions.legal(mask) if mask is not None and self.actions.counts else None
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            raise InputError(f"agent '{self.agent}' has a bad observation or mask: {error}") from None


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
        case spaces.Sequence():
            return {"sequence": [space_to_json(space.feature_space), space.stack]}
    raise InputError(f"{type(space).__name__} spaces have no fixed size, so no algorithm can read them")


def _bound(values: np.ndarray) -> Any:
    return values.flat[0].item() if values.size and (values == values.flat[0]).all() else values.tolist()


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
        case {"sequence": [item, stack]}:
            return spaces.Sequence(space_from_json(item), stack=stack)
        case {"tuple": parts}:
            return spaces.Tuple(space_from_json(part) for part in parts)
    return spaces.Dict([(key, space_from_json(part)) for key, part in data["dict"]])
