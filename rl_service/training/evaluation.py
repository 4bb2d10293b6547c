"""Scores a policy on fresh episodes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rl_service.policies.actors import Actor, Mode
from rl_service.training.match import Match, mean_scores
from rl_service.training.randomness import Purpose, TorchRandomness, stream
from rl_service.training.scripts import RandomActor
from rl_service.training.stage import Stage
from rl_service.training.teams import Team

AGAINST = ("return_mean", "win_rate", "loss_rate")  # the figures for each opponent

Opponents = Mapping[str, Mapping[str, Actor]]  # by name, an actor for each seat


class Played(NamedTuple):
    means: dict[str, float | None]
    by_team: np.ndarray  # [episodes, teams]: returns, the scored team's first
    alike: bool  # there were several copies, and all saw and were paid the same

    @property
    def returns(self) -> np.ndarray:
        return self.by_team[:, 0]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of equal numbers of episodes. It has the figures that all of them have."""
        shared = [name for name in parts[0].means if all(name in part.means for part in parts)]
        table = np.array([[part.means[name] for name in shared] for part in parts], float)
        by_team = np.concatenate([part.by_team for part in parts])
        return cls(mean_scores(shared, table, []), by_team, all(part.alike for part in parts))


@dataclass(frozen=True)
class Evaluator:
    stage: Stage
    seed: int
    opponents: Opponents = field(default_factory=dict)  # needed in self-play

    def __call__(self, actors: Mapping[str, Actor], episodes: int, purpose: Purpose) -> dict[str, Any]:
        """Greedy play; sampled play too, for a stochastic policy; and in a test, random play.

        The same arguments give the same result.
        """
        play = self.against_opponents if self.stage.self_play else self.play
        greedy = play(actors, episodes, purpose, Mode.GREEDY)
        result = {"episodes": len(greedy.returns), **greedy.means}
        if actors[self.stage.teams[0].name].stochastic:
            result["sampled_return_mean"] = float(play(actors, episodes, purpose, Mode.SAMPLE).returns.mean())
        if purpose is Purpose.TEST:
            at_random = {seat.name: RandomActor(seat.spec, None) for seat in self.stage.seats}
            random = play({**actors, **at_random}, episodes, purpose, Mode.GREEDY)
            result["random_return_mean"] = float(random.returns.mean())
            result["beats_random"] = clearly_above(greedy.returns, random.returns)
            if greedy.alike and self.stage.make_env.factory:
                result["same_episodes"] = True
        return result

    def against_opponents(self, actors: Mapping[str, Actor], episodes: int, purpose: Purpose, mode: Mode) -> Played:
        """The return against oneself says nothing. So each opponent is met from each seat, in a share of `episodes`."""
        seats, by_opponent, figures = self.stage.seats, [], dict[str, float]()
        share = -(-episodes // len(seats))
        for name, opponent in self.opponents.items():
            games = [
                self.from_seat(seat, {**actors, **opponent, seat.name: actors[seat.name]}, share, purpose, mode)
                for seat in seats
            ]
            by_opponent.append(played := Played.joined(games))
            lead = played.returns - played.by_team[:, 1:].max(1)
            own = dict(zip(AGAINST, (played.returns, lead > 0, lead < 0), strict=True))
            figures |= {f"against/{name}/{figure}": float(values.mean()) for figure, values in own.items()}
        whole = Played.joined(by_opponent)
        return whole._replace(means={"return_mean": whole.means["return_mean"]} | figures | whole.means)

    def from_seat(self, seat: Team, *arguments: Any) -> Played:
        """As `play`, but for this team, and with only the other seats' returns beside its own."""
        stage, seats = self.stage.seen_from(seat), [each.name for each in self.stage.seats]
        played = Evaluator(stage, self.seed).play(*arguments)
        return played._replace(by_team=played.by_team[:, [team.name in seats for team in stage.teams]])

    def play(
        self,
        actors: Mapping[str, Actor],
        episodes: int,
        purpose: Purpose,
        mode: Mode,
        watch: Callable[[Match], None] = lambda match: None,
    ) -> Played:
        env_seed, actor_seed = stream(self.seed, purpose).spawn(2)
        # Each copy owes a fixed number of episodes: taking the first to finish would favour short ones.
        owed = np.bincount(np.arange(episodes) % self.stage.evaluation_copies)
        scores, infos, alike = [], [], len(owed) > 1
        with closing(self.stage.make_env(len(owed), env_seed)) as env, TorchRandomness(actor_seed).active():
            match = Match(env, self.stage.teams, actors, self.stage.tapes)
            watch(match)
            while owed.any():
                alike = alike and _all_equal(match.out.observation)
                match.step({self.stage.teams[0].name: mode})
                alike = alike and _all_equal(match.out.team_reward)
                watch(match)
                counted = match.ended & (owed > 0)
                if counted.any():
                    scores.append(match.scores(counted))
                    infos += match.infos(counted)
                    owed -= counted
        table = np.concatenate(scores)
        return Played(mean_scores(match.score_names, table, infos), table[:, : len(self.stage.teams)], alike)


def _all_equal(by_copy: np.ndarray) -> bool:
    """Among several, the first is left out: format 1 reset it once more."""
    return bool((by_copy[len(by_copy) > 2 :] == by_copy[-1]).all())


def clearly_above(returns: np.ndarray, others: np.ndarray) -> bool:
    """Whether the mean of `returns` leads by more than twice the standard error of the lead."""
    variance = sum(values.var() / max(len(values) - 1, 1) for values in (returns, others))
    return bool(returns.mean() - others.mean() > 2 * variance**0.5)
