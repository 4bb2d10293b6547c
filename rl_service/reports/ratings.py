"""Scores and Bradley–Terry ratings from wins, draws and losses."""

from collections.abc import Mapping, Sequence

import evalica
import numpy as np
import pandas as pd
from scipy import stats

from rl_service.reports.statistics import TAILS, Estimate

RESAMPLES = 200
OUTCOMES = [evalica.Winner.X, evalica.Winner.Draw, evalica.Winner.Y]
ONE_DRAW = np.array([0, 1, 0])  # added to each pairing, or an unbeaten player's rating would be infinite

Results = Mapping[tuple[str, str], Sequence[int]]  # the first player's wins, draws and losses


def score(wins: int, draws: int, losses: int) -> Estimate:
    """The share of the points, a draw being half of one. Clopper and Pearson's interval is too wide with draws."""
    points, games = wins + draws / 2, wins + draws + losses
    low = stats.beta.ppf(TAILS[0], points, games - points + 1) if points else 0
    high = stats.beta.ppf(TAILS[1], points + 1, games - points) if points < games else 1
    return Estimate(points / games, float(low), float(high))


def ratings(results: Results) -> dict[str, Estimate]:
    """On Elo's scale, around 0, best first. The intervals come from playing each pairing's outcomes again."""
    counts, rng = np.array([*results.values()]) + ONE_DRAW, np.random.default_rng(0)
    players, opponents = (np.repeat(names, len(OUTCOMES)).tolist() for names in zip(*results, strict=True))

    def fitted(outcomes: np.ndarray) -> pd.Series:
        fit = evalica.bradley_terry(players, opponents, OUTCOMES * len(counts), weights=outcomes.ravel(), limit=10**5)
        elo = 400 * np.log10(fit.scores)
        return elo - elo.mean()

    games = counts.sum(1) - 1
    redrawn = rng.multinomial(games, counts / counts.sum(1, keepdims=True), (RESAMPLES, len(counts)))
    ends = pd.DataFrame([fitted(each + ONE_DRAW) for each in redrawn]).quantile(TAILS)
    return {str(name): Estimate(value, *ends[name].tolist()) for name, value in fitted(counts).items()}
