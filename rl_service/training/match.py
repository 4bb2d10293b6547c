"""Teams playing a batched environment, with the score kept. Rollouts and evaluation both step through this."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from rl_service.envs import BatchedEnv
from rl_service.policies.actors import Actor, Mode
from rl_service.training.player import Player
from rl_service.training.teams import Team
from rl_service.training.weights import Arrays


class Match:
    """The first team's scores stand under plain names, and the others' under `<team>/`."""

    def __init__(self, env: BatchedEnv, teams: Sequence[Team], actors: Mapping[str, Actor], tapes: bool = True) -> None:
        self.env, self.out = env, env.reset()
        layout = env.spec.everyone.actions
        self.players = {team.name: Player(team, actors[team.name], env.copies, layout, tapes) for team in teams}
        self.joint_action = layout.zeros(env.copies, env.spec.everyone.size)
        self.reward_columns = [team.reward_column for team in teams]
        self.returns = np.zeros(self.out.team_reward.shape)
        other_returns = [f"{team.name}/return_mean" for team in teams[1:]]
        self.score_names = ["return_mean", *other_returns, "episode_length", *env.spec.metrics]
        self._look()

    def step(self, modes: Mapping[str, Mode]) -> dict[str, tuple[np.ndarray, Arrays]]:
        """One step of every copy; teams that `modes` leaves out act greedily. Returns actions and extras by team."""
        decisions = {
            name: player.act(self.joint_action, modes.get(name, Mode.GREEDY)) for name, player in self.players.items()
        }
        self.out = self.env.step(self.joint_action)
        self.returns[self.out.elapsed == 0] = 0
        self.returns += self.out.team_reward
        self._look()
        return decisions

    def _look(self) -> None:
        self.ended = self.out.terminated | self.out.truncated
        for player in self.players.values():
            player.see(self.out)

    def scores(self, copies: np.ndarray) -> np.ndarray:
        """A row of `score_names` for each of these copies' episodes."""
        return np.column_stack([self.returns[:, self.reward_columns], self.out.elapsed, self.out.metrics])[copies]

    def infos(self, copies: np.ndarray) -> list[dict[str, float]]:
        """The environment's own figures of those episodes, for the first team."""
        slots = next(iter(self.players.values())).team.slots
        return (
            [self.env.figures(copy, slots) for copy in np.flatnonzero(copies).tolist()] if self.env.has_figures else []
        )

    def get_state(self) -> dict[str, Any] | None:
        env = self.env.get_state()
        carries = {name: deepcopy(player.carry) for name, player in self.players.items()}
        return env and {"env": env, "carries": carries, "returns": self.returns.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.env.set_state(state["env"])
        self.returns[...] = state["returns"]
        for name, player in self.players.items():
            for entry, values in player.carry.items():
                values[...] = state["carries"][name][entry]
        self._look()


def mean_scores(
    names: Sequence[str], scores: np.ndarray, infos: Sequence[Mapping[str, float]]
) -> dict[str, float | None]:
    """Each figure's mean over the episodes that define it."""
    defined = {name: column[~np.isnan(column)] for name, column in zip(names, scores.T, strict=True)}
    for name in sorted({name for info in infos for name in info}):
        defined[name] = np.array([info[name] for info in infos if name in info])
    return {name: float(values.mean()) if len(values) else None for name, values in defined.items()}
