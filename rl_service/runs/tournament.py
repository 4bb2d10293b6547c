"""Saved policies and scripts play each other, every pair from both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import IDENTITY, SNAPSHOTS
from rl_service.jobs.players import is_script, player_names, seat_actors
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import set_stage
from rl_service.policies.actors import Mode
from rl_service.runs.evaluate import stored_stage
from rl_service.storage.locations import local_path
from rl_service.training.evaluation import Evaluator, Played
from rl_service.training.match import Match
from rl_service.training.randomness import Purpose, stream
from rl_service.training.stage import Stage

MAX_PLAYERS = 100
OPENING = 2  # steps


class Pairing(NamedTuple):
    """How `player` did against `opponent`."""

    player: str
    opponent: str
    wins: int
    draws: int
    losses: int
    return_mean: float
    opponent_return_mean: float
    alike: bool  # in some seating, every game was the same


@dataclass
class Tournament:
    stage: Stage
    seed: int
    references: Sequence[str]

    def __post_init__(self) -> None:
        if len(self.stage.teams) < 2:
            raise InputError("a tournament needs opposed teams, and this environment has one; `teams` divides it")
        names = player_names(self.references, "PLAYER")
        self.players = {name: seat_actors(each, self.stage.teams, each) for name, each in names.items()}

    def play(self, episodes: int, opening: int | None) -> tuple[list[Pairing], int]:
        """Every pairing, and the opening that was used. With none, two greedy players may repeat one game."""
        pairings = []
        for pair in combinations(self.players, 2):
            pairings.append(self._pairing(*pair, episodes, opening or 0))
            if opening is None and pairings[-1].alike and self.stage.spec.everyone.actions.branches:
                return self.play(episodes, OPENING)
        return pairings, opening or 0

    def _pairing(self, player: str, opponent: str, episodes: int, opening: int) -> Pairing:
        first, *others = self.stage.teams
        home, away = self._games(player, opponent, episodes, opening), self._games(opponent, player, episodes, opening)
        ours = np.concatenate([home.returns, away.by_team[:, 1:].mean(1)])
        theirs = np.concatenate([home.by_team[:, 1:].mean(1), away.returns])
        if not all(team.is_like(first) for team in others):  # a hunter's return can only be set against a hunter's
            rng = np.random.default_rng(0)
            theirs = np.concatenate([rng.permutation(part) for part in np.split(theirs, 2)[::-1]])
        wins, draws, losses = (int(each.sum()) for each in (ours > theirs, ours == theirs, ours < theirs))
        return Pairing(player, opponent, wins, draws, losses, ours.mean(), theirs.mean(), home.alike or away.alike)

    def _games(self, first: str, rest: str, episodes: int, opening: int) -> Played:
        seat, rng = self.stage.teams[0].name, np.random.default_rng(stream(self.seed, Purpose.OPPONENT))
        actors = self.players[rest] | {seat: self.players[first][seat]}

        def leave_one_option(match: Match) -> None:
            """The player then takes it itself, so its memory stays true."""
            for player in match.players.values() if (copies := match.out.elapsed < opening).any() else ():
                layout, mask = player.team.spec.actions, player.mask[:, copies]
                draws = layout.by_branch(rng.random(mask.shape) + mask)
                mask[..., : layout.choices] = (draws == draws.max(-1, keepdims=True)).reshape(*mask.shape[:2], -1)
                player.mask[:, copies] = mask

        return Evaluator(self.stage, self.seed).play(actors, episodes, Purpose.TEST, Mode.GREEDY, leave_one_option)


def tournament_of(references: Sequence[str], overrides: Mapping[str, Any]) -> Tournament:
    """On the task of the first player that is, or lies in, a run. A lone policy file may not name code to run."""
    if not 2 <= len(references) <= MAX_PLAYERS:
        raise InputError(f"a tournament takes 2 to {MAX_PLAYERS} players")
    paths = [local_path(each) for each in references if not is_script(each)]
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no run or policy file at {path}; a script is random or module:function")
    if run := next(filter(None, map(_run_of, paths)), None):
        job, stage = stored_stage(run, overrides)
    elif "env" in overrides:
        stage = set_stage(job := Job.parse({"algorithm": "mappo", **overrides}))
    else:
        raise InputError("no player is a run's, so name the task: env=...")
    return Tournament(stage, job.seed, references)


def _run_of(path: Path) -> Path | None:
    homes = [path] if path.is_dir() else [path.parent, *[path.parent.parent] * (path.parent.name == SNAPSHOTS)]
    return next((home for home in homes if (home / IDENTITY).exists()), None)
