"""Scores a policy on fresh episodes."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rl_service.policies.actors import Actor, Mode
from rl_service.training.match import Match, mean_scores
from rl_service.training.randomness import Purpose, TorchRandomness, stream
from rl_service.training.scripts import RandomActor
from rl_service.training.stage import Stage


class Played(NamedTuple):
    means: dict[str, float | None]
    returns: np.ndarray  # the scored team's, by episode
    alike: bool  # there were several copies, and all saw and were paid the same


@dataclass(frozen=True)
class Evaluator:
    stage: Stage
    seed: int

    def __call__(self, actors: Mapping[str, Actor], episodes: int, purpose: Purpose) -> dict[str, Any]:
        """Greedy play; sampled play too, for a stochastic policy; and in a test, random play.

        The same arguments give the same result.
        """
        team = self.stage.teams[0]
        greedy = self.play(actors, episodes, purpose, Mode.GREEDY)
        result = {"episodes": episodes, **greedy.means}
        if actors[team.name].stochastic:
            result["sampled_return_mean"] = float(self.play(actors, episodes, purpose, Mode.SAMPLE).returns.mean())
        if purpose is Purpose.TEST:
            random = self.play({**actors, team.name: RandomActor(team.spec, None)}, episodes, purpose, Mode.GREEDY)
            result["random_return_mean"] = float(random.returns.mean())
            result["beats_random"] = clearly_above(greedy.returns, random.returns)
            if greedy.alike and self.stage.make_env.factory:
                result["same_episodes"] = True
        return result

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
        return Played(mean_scores(match.score_names, table, infos), table[:, 0], alike)


def _all_equal(by_copy: np.ndarray) -> bool:
    """Among several, the first is left out: format 1 reset it once more."""
    return bool((by_copy[len(by_copy) > 2 :] == by_copy[-1]).all())


def clearly_above(returns: np.ndarray, others: np.ndarray) -> bool:
    """Whether the mean of `returns` leads by more than twice the standard error of the lead."""
    variance = sum(values.var() / max(len(values) - 1, 1) for values in (returns, others))
    return bool(returns.mean() - others.mean() > 2 * variance**0.5)
