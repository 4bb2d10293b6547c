"""The batched environment interface: many copies of a task, stepped together on arrays."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_service.contract.specs import EnvSpec
from rl_service.helpers.errors import InputError

Seed = int | np.random.SeedSequence | None


class Step(NamedTuple):
    """What every copy shows now, and what its last step paid. The arrays are reused by the next call."""

    observation: np.ndarray  # [copies, agents, observation size] float32, zero for absent agents
    action_mask: np.ndarray  # [copies, agents, action size] bool: legal actions, or continuous dimensions in use
    alive: np.ndarray  # [copies, agents] bool; an agent that is only truncated stays alive
    state: np.ndarray  # [copies, state size] float32
    individual_reward: np.ndarray  # [copies, agents] float32
    team_reward: np.ndarray  # [copies, teams] float32
    terminated: np.ndarray  # [copies] bool: nothing follows, so values do not bootstrap
    truncated: np.ndarray  # [copies] bool: cut short, so they do
    metrics: np.ndarray  # [copies, metrics] float64, read when an episode ends; NaN where undefined
    elapsed: np.ndarray  # [copies] int64: steps taken in this episode


class BatchedEnv(ABC):
    """Subclasses write `start` and `advance`, which fill the given rows of `self.out`.

    An episode's final observation gets a step of its own: the call after an ending ignores
    that copy's action and starts its next episode. A copy that breaks down can abandon its episode by calling
    `_restart` from `advance`: that step is not learned from, nor the episode scored.
    """

    evaluation_copies = 16  # the most copies worth building to evaluate side by side
    has_figures = False  # whether `figures` is worth calling
    restarts = 0  # of copies that broke down

    def __init__(self, spec: EnvSpec, copies: int, seed: Seed) -> None:
        self.spec, self.copies = spec, copies
        self.rng = np.random.default_rng(seed)
        everyone = spec.everyone
        self.out = Step(
            observation=np.zeros((copies, everyone.size, everyone.observation_size), everyone.dtype_of("observation")),
            action_mask=np.tile(everyone.full_masks, (copies, 1, 1)),
            alive=np.ones((copies, everyone.size), bool),
            state=np.zeros((copies, spec.state_size), everyone.dtype_of("state")),
            individual_reward=np.zeros((copies, everyone.size), np.float32),
            team_reward=np.zeros((copies, len(spec.teams)), np.float32),
            terminated=np.zeros(copies, bool),
            truncated=np.zeros(copies, bool),
            metrics=np.zeros((copies, len(spec.metrics))),
            elapsed=np.zeros(copies, np.int64),
        )
        self._all = np.arange(copies)

    @classmethod
    def settings_for_teams(cls, teams: Collection[str]) -> dict[str, Any]:
        """A built-in task's settings that the team names in a job imply."""
        return {}

    @abstractmethod
    def start(self, copies: np.ndarray) -> None:
        """Begin an episode in each of `copies` (indices). Rewards, endings and metrics are already zero."""

    @abstractmethod
    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        """Take one step in each of `copies`, with their rows of `actions`; `out.elapsed` already counts it."""

    def reset(self) -> Step:
        self._restart(self._all)
        return self.out

    def step(self, actions: np.ndarray) -> Step:
        """`actions` is int64 [copies, agents], or float32 [copies, agents, dials] within ±1; else see `Layout`."""
        out = self.out
        ended = out.terminated | out.truncated
        running = self._all
        np.add(out.elapsed, 1, out=out.elapsed)
        if np.count_nonzero(ended):
            running = (~ended).nonzero()[0]
            self._restart(ended.nonzero()[0])
        self.advance(running, actions)
        if self.spec.episode_limit and np.count_nonzero(at_limit := out.elapsed >= self.spec.episode_limit):
            out.truncated[at_limit & ~out.terminated] = True
        return out

    def _restart(self, copies: np.ndarray) -> None:
        out = self.out
        for array in (out.individual_reward, out.team_reward, out.terminated, out.truncated, out.metrics, out.elapsed):
            array[copies] = 0
        out.alive[copies] = True
        self.start(copies)

    def figures(self, copy: int, slots: Sequence[int]) -> dict[str, float]:
        """Of the episode that `copy` has just ended, for these agents: those whose names `spec` could not know."""
        return {}

    def render(self, copy: int = 0) -> np.ndarray:
        """One copy as an RGB array."""
        raise InputError(f"{type(self).__name__} cannot be rendered")

    def get_state(self) -> dict[str, Any] | None:
        """Arrays and plain data for an exact resume; None if a resumed run must start new episodes."""
        return None

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027  (most environments hold nothing to release)
        """Release processes or files."""
