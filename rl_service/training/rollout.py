"""Collects experience as dense arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from rl_service.envs import EnvMaker
from rl_service.policies.actors import Actor, Mode
from rl_service.training.match import Match
from rl_service.training.randomness import TorchRandomness
from rl_service.training.teams import Player, Team
from rl_service.trajectory import TEAM_FIELDS, Trajectory


@dataclass
class Sample:
    fragments: dict[str, Trajectory]  # by learning team; the last row is seen but not yet acted on
    env_steps: int
    score_names: list[str]
    scores: np.ndarray  # [episodes that ended, score names]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Several runners' samples as one."""
        teams = parts[0].fragments
        return cls(
            {team: Trajectory.side_by_side([part.fragments[team] for part in parts]) for team in teams},
            sum(part.env_steps for part in parts),
            parts[0].score_names,
            np.concatenate([part.scores for part in parts]),
        )

    def get_state(self) -> dict[str, Any]:
        return vars(self) | {"fragments": {team: fragment.arrays() for team, fragment in self.fragments.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        fragments = {team: Trajectory.from_items(arrays) for team, arrays in state["fragments"].items()}
        return cls(fragments, state["env_steps"], state["score_names"], state["scores"])


class Rollout:
    def __init__(
        self,
        make_env: EnvMaker,
        teams: Sequence[Team],
        actors: Mapping[str, Actor],
        learning: Collection[str],
        copies: int,
        seed: np.random.SeedSequence,
    ) -> None:
        env_seed, actor_seed = seed.spawn(2)
        self.match = Match(make_env(copies, env_seed), teams, actors)
        self.randomness = TorchRandomness(actor_seed)
        self.modes = dict.fromkeys(learning, Mode.EXPLORE)

    def sample(self, length: int) -> Sample:
        match, env_steps = self.match, 0
        rows: dict[str, list[dict[str, np.ndarray]]] = {team: [] for team in self.modes}
        scores = [np.empty((0, len(match.score_names)))]
        with self.randomness.active(), torch.inference_mode():
            for _ in range(length):
                seen = {team: self._seen(match.players[team]) for team in rows}
                decisions = match.step(self.modes)
                valid = match.out.elapsed > 0
                for team in rows:
                    rows[team].append(seen[team] | self._done(match.players[team], *decisions[team], valid))
                env_steps += int(np.count_nonzero(valid))
                if match.ended.any():
                    scores.append(match.scores(match.ended))
        fragments = {team: _stacked(rows[team], self._seen(match.players[team])) for team in rows}
        return Sample(fragments, env_steps, match.score_names, np.concatenate(scores))

    def _seen(self, player: Player) -> dict[str, np.ndarray]:
        out = self.match.out
        return {
            "observation": player.observation,
            "action_mask": player.mask,
            "alive": player.own(out.alive),
            "state": out.state.copy(),
            "starts": out.elapsed == 0,
            **{f"carry.{name}": values.numpy() for name, values in player.carry.items()},
        }

    def _done(
        self, player: Player, action: torch.Tensor, extras: dict[str, torch.Tensor], valid: np.ndarray
    ) -> dict[str, np.ndarray]:
        out = self.match.out
        return {
            "action": action.numpy(),
            "individual_reward": player.own(out.individual_reward),
            "team_reward": out.team_reward[:, player.team.reward_column].copy(),
            "terminated": out.terminated.copy(),
            "valid": valid,
            **{f"extras.{name}": values.numpy() for name, values in extras.items()},
        }

    def get_state(self) -> dict[str, Any] | None:
        match = self.match.get_state()
        return match and {"match": match, "randomness": self.randomness.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.match.set_state(state["match"])
        self.randomness.set_state(state["randomness"])


def _stacked(rows: list[dict[str, np.ndarray]], last: dict[str, np.ndarray]) -> Trajectory:
    fields = {}
    for name, first in rows[0].items():
        time = 0 if name in TEAM_FIELDS else 1
        fields[name] = np.empty((*first.shape[:time], len(rows) + 1, *first.shape[time:]), first.dtype)
        by_time = fields[name].swapaxes(0, time)
        for t, row in enumerate([*rows, last]):
            by_time[t] = row.get(name, 0)
    return Trajectory.from_items(fields)


def example_fragment(actor: Actor) -> Trajectory:
    """One row of one copy, with the shapes and types that this actor's fragments have."""
    spec, carry = actor.spec, actor.initial_carry(1)
    observation = torch.zeros(spec.size, 1, spec.observation_size)
    mask = torch.ones(spec.size, 1, spec.action_size, dtype=torch.bool)
    with TorchRandomness(0).active(), torch.no_grad():
        action, _, extras = actor(observation, mask, carry, Mode.EXPLORE)
    alive, flag, state = mask[..., 0], mask[0, :, 0], torch.zeros(1, spec.state_size)
    row = Trajectory(
        observation, mask, alive, action, alive.float(), state, flag, flag.float(), flag, flag, carry, extras
    )
    return row.map(torch.unsqueeze)
