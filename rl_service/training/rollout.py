"""Collects experience as dense arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from rl_service.contract.trajectory import TEAM_FIELDS, Trajectory
from rl_service.envs import Step
from rl_service.policies.actors import Actor, Mode
from rl_service.training.match import Match
from rl_service.training.player import Player
from rl_service.training.randomness import TorchRandomness
from rl_service.training.stage import Stage
from rl_service.training.stagger import Stagger
from rl_service.training.turns import OwnTurns
from rl_service.training.weights import Arrays


@dataclass
class Sample:
    fragments: dict[str, Trajectory]  # by learning team; the last row is seen but not yet acted on
    env_steps: int
    score_names: list[str]
    scores: np.ndarray  # [episodes that ended, score names]
    infos: list[dict[str, float]]  # of those episodes
    restarts: int = 0  # of copies that broke down

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Several runners' samples as one."""
        teams = parts[0].fragments
        return cls(
            {team: Trajectory.side_by_side([part.fragments[team] for part in parts]) for team in teams},
            sum(part.env_steps for part in parts),
            parts[0].score_names,
            np.concatenate([part.scores for part in parts]),
            [info for part in parts for info in part.infos],
            sum(part.restarts for part in parts),
        )

    def get_state(self) -> dict[str, Any]:
        return vars(self) | {"fragments": {team: fragment.arrays() for team, fragment in self.fragments.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        fragments = {team: Trajectory.from_items(arrays) for team, arrays in state["fragments"].items()}
        return cls(fragments, state["env_steps"], state["score_names"], state["scores"], state["infos"])


class Rollout:
    def __init__(
        self,
        stage: Stage,
        actors: Mapping[str, Actor],
        learning: Collection[str],
        copies: int,
        seed: np.random.SeedSequence,
        stagger: bool = False,
    ) -> None:
        env_seed, actor_seed = seed.spawn(2)
        self.match = Match(stage.make_env(copies, env_seed), stage.teams, actors, stage.tapes)
        self.randomness = TorchRandomness(actor_seed)
        self.modes = dict.fromkeys(learning, Mode.EXPLORE)
        self.stagger = Stagger(copies) if stagger else None
        self.turns = {team: OwnTurns() for team in learning if stage.spec.turns and len(stage.teams) > 1}

    def sample(self, length: int) -> Sample:
        match, restarts = self.match, self.match.env.restarts
        fragments = {team: Fragment(match.players[team], length) for team in self.modes}
        scores, infos = [np.empty((0, len(match.score_names)))], []
        with self.randomness.active():
            for row in range(length):
                for fragment in fragments.values():
                    fragment.seen(row, match.out)
                decisions = match.step(self.modes)
                for team, fragment in fragments.items():
                    fragment.done(row, match.out, *decisions[team])
                if np.count_nonzero(match.ended):
                    scores.append(match.scores(match.ended))
                    infos += match.infos(match.ended)
                if self.stagger:  # only now, so that an episode that it cuts is not scored
                    self.stagger(match.out)
        for fragment in fragments.values():
            fragment.seen(length, match.out)
        trajectories = {team: Trajectory.from_items(fragment.arrays) for team, fragment in fragments.items()}
        env_steps = int(next(iter(trajectories.values())).valid.sum())  # the same for every team
        trajectories |= {team: turns(trajectories[team]) for team, turns in self.turns.items()}
        restarts = match.env.restarts - restarts
        return Sample(trajectories, env_steps, match.score_names, np.concatenate(scores), infos, restarts)

    def get_state(self) -> dict[str, Any] | None:
        match = self.match.get_state()
        cuts = self.stagger and self.stagger.cut_at.copy()
        return match and {"match": match, "randomness": self.randomness.get_state(), "cut_at": cuts}

    def set_state(self, state: dict[str, Any]) -> None:
        self.match.set_state(state["match"])
        self.randomness.set_state(state["randomness"])
        if self.stagger:
            self.stagger.cut_at[...] = state["cut_at"]


class Fragment:
    """One team's rows, as they are played."""

    def __init__(self, player: Player, steps: int) -> None:
        self.player, self.rows = player, steps + 1
        self.arrays: Arrays = {}
        self._by_time: Arrays = {}

    def seen(self, row: int, out: Step) -> None:
        player = self.player
        self._write(row, "", observation=player.observation, action_mask=player.mask, alive=player.part_of(out.alive))
        self._write(row, "", state=out.state[:, : player.team.spec.state_size], starts=out.elapsed == 0)
        self._write(row, "carry.", **player.carry)

    def done(self, row: int, out: Step, action: np.ndarray, extras: Arrays) -> None:
        individual, paid = (
            self.player.part_of(out.individual_reward),
            out.team_reward[:, self.player.team.reward_column],
        )
        self._write(row, "", action=action, individual_reward=individual, team_reward=paid)
        self._write(row, "", terminated=out.terminated, valid=out.elapsed > 0)
        self._write(row, "extras.", **extras)

    def _write(self, row: int, group: str, /, **fields: np.ndarray) -> None:
        for key, values in fields.items():
            if (name := group + key) not in self.arrays:
                time = 0 if name in TEAM_FIELDS else 1
                self.arrays[name] = np.zeros((*values.shape[:time], self.rows, *values.shape[time:]), values.dtype)
                self._by_time[name] = self.arrays[name].swapaxes(0, time)
            self._by_time[name][row] = values


def example_fragment(actor: Actor) -> Trajectory:
    """One row of one copy, with the shapes and types that this actor's fragments have."""
    spec, carry = actor.spec, actor.initial_carry(1)
    observation = torch.from_numpy(np.zeros((spec.size, 1, spec.observation_size), spec.dtype_of("observation")))
    mask = torch.ones(spec.size, 1, spec.action_size, dtype=torch.bool)
    with TorchRandomness(0).active(), torch.no_grad():
        action, _, extras = actor(observation, mask, carry, Mode.EXPLORE)
    alive, flag, state = (
        mask[..., 0],
        mask[0, :, 0],
        torch.from_numpy(np.zeros((1, spec.state_size), spec.dtype_of("state"))),
    )
    row = Trajectory(
        observation, mask, alive, action, alive.float(), state, flag, flag.float(), flag, flag, carry, extras
    )
    return row.map(torch.unsqueeze)
