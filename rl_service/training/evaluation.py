"""Scores a policy on fresh episodes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl_service.envs import EnvMaker
from rl_service.policies.actors import Actor, Mode
from rl_service.training.match import Match, mean_scores
from rl_service.training.randomness import Purpose, TorchRandomness, stream
from rl_service.training.teams import Team


@dataclass(frozen=True)
class Evaluator:
    make_env: EnvMaker
    teams: Sequence[Team]  # the first is the one that is scored
    copies: int  # the most to run side by side
    seed: int

    def __call__(self, actors: Mapping[str, Actor], episodes: int, purpose: Purpose) -> dict[str, Any]:
        """Greedy play, and for a stochastic policy `sampled_return_mean`. The same arguments give the same result."""
        result = {"episodes": episodes, **self.play(actors, episodes, purpose, Mode.GREEDY)}
        if actors[self.teams[0].name].stochastic:
            result["sampled_return_mean"] = self.play(actors, episodes, purpose, Mode.SAMPLE)["return_mean"]
        return result

    def play(
        self,
        actors: Mapping[str, Actor],
        episodes: int,
        purpose: Purpose,
        mode: Mode,
        watch: Callable[[Match], None] = lambda match: None,
    ) -> dict[str, float | None]:
        env_seed, actor_seed = stream(self.seed, purpose).spawn(2)
        # Each copy owes a fixed number of episodes: taking the first to finish would favour short ones.
        owed = np.bincount(np.arange(episodes) % self.copies)
        scores = []
        with closing(self.make_env(len(owed), env_seed)) as env, TorchRandomness(actor_seed).active():
            match = Match(env, self.teams, actors)
            watch(match)
            while owed.any():
                match.step({self.teams[0].name: mode})
                watch(match)
                counted = match.ended & (owed > 0)
                if counted.any():
                    scores.append(match.scores(counted))
                    owed -= counted
        return mean_scores(match.score_names, np.concatenate(scores))
