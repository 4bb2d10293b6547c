"""VMAS, whose copies are the rows of torch tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import BatchedEnv, Seed, Step


class VMAS(BatchedEnv):
    """`scenario` is a name or a class. The other arguments are those of `vmas.make_env`."""

    evaluation_copies = 256

    def __init__(self, scenario: Any, copies: int, seed: Seed, max_steps: int = 100, **options: Any) -> None:
        import vmas

        self.module = getattr(scenario, "__module__", "")
        self._restarting: list[int] = []
        scenario, seed = (
            scenario() if callable(scenario) else scenario,
            int(np.random.default_rng(seed).integers(2**31)),
        )
        env = self.env = vmas.make_env(scenario, copies, seed=seed, terminated_truncated=True, **options)
        self.random_state = list(env.vmas_random_state)
        names = [agent.name for agent in env.agents]
        sides = {"team": [agent.name for agent in env.agents if not agent.adversary]}
        sides["adversary"] = [name for name in names if name not in sides["team"]]
        first = env.get_from_scenario(True, False, False, False)[0]
        seen = {
            name: spaces.Box(-np.inf, np.inf, _flat(values).shape[1:])
            for name, values in zip(names, first, strict=True)
        }
        does = dict(zip(names, map(_from_gym, env.action_space), strict=True))
        teams = {side: members for side, members in sides.items() if members}
        super().__init__(EnvSpec(seen, does, max_steps, teams), copies, seed)
        self.shares = np.array([[(name in team) / len(team) for team in teams.values()] for name in names])

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """All VMAS environments in a process share one state, so an evaluation would reseed training."""
        self.env.vmas_random_state[:] = self.random_state
        yield
        self.random_state = list(self.env.vmas_random_state)

    def start(self, copies: np.ndarray) -> None:
        self._restarting = copies.tolist()  # after the step, which moves every copy

    def reset(self) -> Step:
        super().reset()
        with self._own_randomness():
            self._show(self.env.reset())
        self._restarting = []
        return self.out

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        import torch

        env, out, codecs = self.env, self.out, self.spec.everyone.codecs.values()
        with self._own_randomness():
            if len(copies):
                sent = [_sent(codec.actions, actions[:, slot]) for slot, codec in enumerate(codecs)]
                observations, rewards, terminated, *_ = env.step([*map(torch.from_numpy, sent)])
                paid = torch.stack(rewards, 1).numpy(force=True)[copies]
                out.individual_reward[copies], out.team_reward[copies] = paid, paid @ self.shares
                out.terminated[copies] = terminated.numpy(force=True)[copies]
            for copy in self._restarting if len(copies) else ():
                env.reset_at(copy, return_observations=False)
            if self._restarting:
                observations = env.get_from_scenario(True, False, False, False)[0] if len(copies) else env.reset()
        self._show(observations)
        self._restarting = []

    def _show(self, observations: list[Any]) -> None:
        for slot, observation in enumerate(map(_flat, observations)):
            self.out.observation[:, slot, : observation.shape[1]] = observation

    def render(self, copy: int = 0) -> np.ndarray:
        return self.env.render("rgb_array", copy)


def _from_gym(space: Any) -> spaces.Space:
    """VMAS has the spaces of Gymnasium's predecessor."""
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high)
    return spaces.MultiDiscrete(space.nvec) if hasattr(space, "nvec") else spaces.Discrete(space.n)


def _sent(codec: Any, actions: np.ndarray) -> np.ndarray:
    if not codec.dials:
        return np.column_stack(np.unravel_index(actions, codec.digits))
    middle, radius = (codec.high + codec.low) / 2, (codec.high - codec.low) / 2
    return np.clip(middle + radius * actions[:, : codec.dials], codec.low, codec.high).astype(np.float32)


def _flat(observation: Any) -> np.ndarray:
    if isinstance(observation, dict):
        return np.hstack([_flat(observation[key]) for key in sorted(observation)])
    return observation.flatten(1).numpy(force=True)
