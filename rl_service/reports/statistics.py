"""Estimates over seeds. The same scores always give the same intervals, in whatever order they come."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
TAILS = (0.025, 0.975)
AVERAGES = ("mean", "median", "iqm")


class Estimate(NamedTuple):
    """A value and its 95% interval. What the scores cannot tell is NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


class Curve(NamedTuple):
    """One run's periodic evaluations."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


class Band(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray  # NaN where there is one run
    high: np.ndarray
    runs: np.ndarray


def _averages(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    ordered = np.sort(scores, axis)
    return np.stack([ordered.mean(axis), np.median(ordered, axis), stats.trim_mean(ordered, 0.25, axis)])


def _interval(scores: np.ndarray, statistic: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The percentile bootstrap over the last axis."""
    batch = 1 + 10**6 // scores.size
    return stats.bootstrap(
        [np.sort(scores)], statistic, n_resamples=RESAMPLES, batch=batch, axis=-1, method="percentile", rng=0
    ).confidence_interval


def averages(scores: np.ndarray) -> dict[str, Estimate]:
    """Mean, median and interquartile mean, with percentile bootstrap intervals."""
    if len(scores) < 2:
        return dict.fromkeys(AVERAGES, Estimate(*scores.tolist()))
    rows = np.column_stack([_averages(scores), *_interval(scores, _averages)]).tolist()
    return {name: Estimate(*row) for name, row in zip(AVERAGES, rows, strict=True)}


@lru_cache(maxsize=16)
def _resampled_shares(size: int, seed: int) -> np.ndarray:
    """[resamples, size]: each score's share of each resample."""
    return np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), RESAMPLES) / size


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> Estimate:
    """The chance that a seed of `first` scores above one of `second`, a tie counting half (Agarwal et al., 2021)."""
    wins = (1 + np.sign(np.sort(first)[:, None] - np.sort(second))) / 2
    if min(wins.shape) < 2:
        return Estimate(float(wins.mean()))
    # A resample only reweights the pairs, which is far quicker than ranking it afresh.
    resampled = np.einsum("rj,rj->r", _resampled_shares(len(first), 0) @ wins, _resampled_shares(len(second), 1))
    return Estimate(float(wins.mean()), *np.quantile(resampled, TAILS).round(12).tolist())


def relative_percentage(mean: float, reference: float) -> float:
    """P_r of the MASAC-LV paper's Table II. A ratio says nothing of scores below zero."""
    return 100 * mean / reference if reference > 0 and mean >= 0 else np.nan


def band(curves: Sequence[Curve]) -> Band:
    """The mean curve with its intervals, at the steps of the run that got furthest.

    Other runs are interpolated to those steps, and count up to half an evaluation interval past their own ends.
    """
    steps = max(curves, key=lambda curve: curve.steps[-1]).steps
    slack = np.median(np.diff(steps)) / 2 if len(steps) > 1 else steps[0] / 2
    values = np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])
    covered = np.array([(curve.steps[0] - slack <= steps) & (steps <= curve.steps[-1] + slack) for curve in curves])
    low, high = np.full((2, len(steps)), np.nan)
    for counted in np.unique(covered.T, axis=0):
        if counted.sum() > 1:
            at = (counted == covered.T).all(1)
            low[at], high[at] = _interval(values[counted][:, at].T, np.mean)
    return Band(steps, values.mean(0, where=covered), low, high, covered.sum(0))


def first_crossing(curve: Curve, threshold: float, sign: int) -> tuple[float, float]:
    """The steps and seconds of the first evaluation at least as good as `threshold`; infinite if there is none."""
    reached = np.flatnonzero(sign * curve.values >= sign * threshold)
    return (curve.steps[reached[0]], curve.seconds[reached[0]]) if len(reached) else (np.inf, np.inf)
