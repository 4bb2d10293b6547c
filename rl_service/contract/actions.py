"""Every action space as a list of components: choices, and dials that are turned within bounds."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rl_service.helpers.errors import InputError

MAX_JOINT = 4096  # the most combinations that may be made one choice
MAX_OUTPUTS = 65_536
MAX_BOUND = 1e30  # some environments write "unbounded" as the largest float
CHOICE_KINDS = ("discrete", "factored")
EVERY_KIND = (*CHOICE_KINDS, "continuous", "hybrid")


class Layout(NamedTuple):
    """Masks and networks' outputs hold each branch's options, then the dials. Actions hold each branch's index, then
    the dials in [-1, 1]; a single branch's action is just its index."""

    branches: int
    options: int  # in each branch, padded to the largest
    dials: int

    @property
    def choices(self) -> int:
        return self.branches * self.options

    @property
    def size(self) -> int:
        return self.choices + self.dials

    @property
    def kind(self) -> str:
        if self.dials:
            return "hybrid" if self.branches else "continuous"
        return "discrete" if self.branches == 1 else "factored"

    def zeros(self, *sequences: int) -> np.ndarray:
        """Actions, with the given leading axes."""
        shape = sequences if self.kind == "discrete" else (*sequences, self.branches + self.dials)
        return np.zeros(shape, np.float32 if self.dials else np.int64)

    def columns(self, counts: list[int], dials: int) -> slice | np.ndarray:
        """Where in a mask smaller branches and fewer dials lie. A slice needs no copy."""
        parts = [branch * self.options + np.arange(count) for branch, count in enumerate(counts)]
        places = np.concatenate([*parts, self.choices + np.arange(dials)])
        return slice(len(places)) if places[-1] == len(places) - 1 else places

    def idle_mask(self) -> np.ndarray:
        """Of an absent agent, and so of padding: the first option of each branch, and no dial."""
        mask = np.zeros(self.size, bool)
        mask[: self.choices : self.options or 1] = True
        return mask

    def by_branch(self, values: Any) -> Any:
        """[..., size] to [..., branches, options]"""
        return values[..., : self.choices].reshape(*values.shape[:-1], self.branches, self.options)

    def averaging(self, values: Any) -> Any:
        """Scaled so that the sum over the branches' chosen values is their mean (Tavakoli et al., 2018)."""
        return values / self.branches if self.branches > 1 else values


class ActionCodec:
    """One agent's. Its choices are one branch if they have at most `joint_up_to` combinations, and else one each."""

    def __init__(self, agent: str, space: spaces.Space, joint_up_to: int = MAX_JOINT) -> None:
        self.space, self.leaves = space, dict(_leaves(agent, space))
        self.digits = [int(count) for leaf in self.leaves.values() for count in digits_of(leaf)[0]]
        combinations = math.prod(self.digits)
        self.is_joint = len(self.digits) > 1 and combinations <= joint_up_to
        self.counts = [combinations] if self.is_joint else self.digits  # of each branch's options
        boxes = [leaf for leaf in self.leaves.values() if isinstance(leaf, spaces.Box)]
        self.low, self.high = (
            np.hstack([[], *(getattr(box, end).ravel() for box in boxes)]) for end in ("low", "high")
        )
        self.dials, self._centre, self._radius = len(self.low), (self.high + self.low) / 2, (self.high - self.low) / 2
        self.masks_combinations = False  # has been given a mask that only one branch can follow
        if not 0 < len(self.counts) * max(self.counts, default=0) + self.dials <= MAX_OUTPUTS:
            raise InputError(f"agent '{agent}' should have from 1 to {MAX_OUTPUTS:,} options and dials in its actions")

    def legal(self, mask: Any) -> np.ndarray:
        """Its branches' options, then its dials, from a part for each component; or an entry for each combination."""
        flags = _flags(self.space, mask)
        if len(self.digits) > 1 and len(flags) == sum(self.digits):
            parts = [_at_least_one(part) for part in np.split(flags, np.cumsum(self.digits)[:-1])]
            flags = reduce(np.logical_and.outer, parts).ravel() if self.is_joint else np.concatenate(parts)
        elif [len(flags)] == self.counts:
            flags, self.masks_combinations = _at_least_one(flags), self.is_joint
        elif len(flags) == math.prod(self.digits) <= MAX_JOINT:
            raise ValueError(f"an entry for each combination needs joint_actions: {len(flags)}")
        else:
            raise ValueError(f"{len(flags)} entries in the mask, for {sum(self.digits)} actions")
        return np.append(flags, np.ones(self.dials, bool)) if self.dials else flags

    def idle_action(self) -> Any:
        """First options, and dials as near to zero as they go."""
        return _assembled(self.space, [np.zeros(len(self.digits), int), np.zeros(self.dials)])

    def decode(self, action: Any, branches: int) -> Any:
        """In the agent's own space, from an action whose layout has this many `branches`."""
        if type(action) is int and type(self.space) is spaces.Discrete:  # most actions, and worth their own line
            return action + int(self.space.start)
        action = np.ravel(action)
        digits = action[: len(self.counts)].astype(np.int64)
        digits = np.array(np.unravel_index(digits[0], self.digits)) if self.is_joint else digits
        dials = self._centre + self._radius * action[branches : branches + self.dials]
        return _assembled(self.space, [digits, dials])


def digits_of(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """The number of options of each of its choices, and the first one's value."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec), np.ravel(leaf.start)
    switches = math.prod(leaf.shape) if isinstance(leaf, spaces.MultiBinary) else 0
    return np.full(switches, 2), np.zeros(switches, int)


def _parts(space: Any) -> Mapping[Any, spaces.Space]:
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space))


def _leaves(agent: str, space: spaces.Space, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, part in _parts(space).items():
            yield from _leaves(agent, part, f"{path}.{key}")
        return
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"agent '{agent}' has {type(space).__name__} actions, which no algorithm can do; make them Discrete, "
            "MultiDiscrete, MultiBinary or Box, or a Tuple or Dict of those"
        )
    if isinstance(space, spaces.Box) and np.abs(np.array([space.low, space.high], float)).max(initial=0) > MAX_BOUND:
        raise InputError(f"agent '{agent}' has unbounded actions, which no algorithm can do; give its Box bounds")
    yield path, space


def _assembled(space: Any, left: list[np.ndarray]) -> Any:
    """Takes its values off the front of the digits and the dials that are `left`."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = {key: _assembled(part, left) for key, part in _parts(space).items()}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    is_box, count = isinstance(space, spaces.Box), math.prod(space.shape)
    values, left[is_box] = left[is_box][:count].reshape(space.shape), left[is_box][count:]
    if is_box:
        values = values if space.dtype.kind == "f" else values.round()
        return np.asarray(np.minimum(np.maximum(values, space.low), space.high), space.dtype)
    values = values + getattr(space, "start", 0)
    return int(values) if isinstance(space, spaces.Discrete) else np.asarray(values, space.dtype)


def _flags(space: Any, mask: Any) -> np.ndarray:
    """A mask as the space's `sample` takes it, or with its parts joined, as one row."""
    if mask is None or isinstance(space, spaces.Box):
        return np.ones(sum(digits_of(leaf)[0].sum() for _, leaf in _leaves("", space)), bool)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        if isinstance(mask, Mapping):
            return np.concatenate([_flags(part, mask.get(key)) for key, part in _parts(space).items()])
        if len(mask) == len(space) and not np.isscalar(mask[0]):
            return np.concatenate([*map(_flags, _parts(space).values(), mask, strict=True)])
    flags = np.ravel(mask) if isinstance(space, spaces.Discrete) else _joined(mask)
    if isinstance(space, spaces.MultiBinary) and len(flags) == math.prod(space.shape):
        return np.column_stack([flags != 1, flags != 0]).ravel()  # Gymnasium's: 0 is off, 1 is on, and 2 is free
    if flags.dtype.kind == "f" and not (flags >= 0).all():  # read as flags, one to add to logits would be inverted
        raise ValueError("a mask should hold 1 for a legal action and 0 for the others, and no negative number")
    return flags.astype(bool)


def _joined(mask: Any) -> np.ndarray:
    nested = isinstance(mask, tuple | list) and not np.isscalar(mask[0])
    return np.concatenate([*map(_joined, mask)]) if nested else np.ravel(mask)


def _at_least_one(legal: np.ndarray) -> np.ndarray:
    """An idle agent, whose mask is all false, takes its first action."""
    return legal if np.count_nonzero(legal) else np.arange(len(legal)) == 0
