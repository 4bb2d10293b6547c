"""The statistics, against references that share no code with them."""

import math
import statistics
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl_service.reports.statistics import (
    Curve,
    averages,
    band,
    first_crossing,
    probability_of_improvement,
    relative_percentage,
)

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=9).map(np.array)


def interquartile_mean(values):
    cut = len(values) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def curve(steps, values):
    return Curve(np.array(steps, float), np.array(steps) / 100, np.array(values, float))


def assert_bounds_the_middle(estimate, every_resample):
    """10,000 resamples place a tail to within 0.5% of probability, at three standard errors."""
    for end, tail in ((estimate.low, 0.025), (estimate.high, 0.975)):
        least, most = np.quantile(every_resample, [tail - 0.005, tail + 0.005])
        assert least - 1e-9 <= end <= most + 1e-9


def test_averages_of_eight_seeds():
    found = averages(np.array([9.0, 1, 100, 4, 2, 3, 6, 7]))
    assert {name: estimate.value for name, estimate in found.items()} == {"mean": 16.5, "median": 5, "iqm": 5}
    assert averages(np.array([0.0, 1, 2, 3, 4, 10, 11, 50]))["iqm"].value == 4.75


@pytest.mark.parametrize(
    ("name", "reference"), [("mean", statistics.fmean), ("median", statistics.median), ("iqm", interquartile_mean)]
)
def test_intervals_match_the_bootstrap_of_every_possible_resample(name, reference):
    values = [0.31, 0.12, 0.77, 0.45, 0.52, 0.98]
    estimate = averages(np.array(values))[name]
    assert estimate.value == pytest.approx(reference(values))
    assert_bounds_the_middle(estimate, [reference(resample) for resample in product(values, repeat=6)])
    assert estimate == averages(np.array(values[::-1]))[name]


def test_one_seed_has_no_interval_and_equal_seeds_a_point():
    value, low, high = averages(np.array([3.0]))["iqm"]
    assert value == 3 and math.isnan(low) and math.isnan(high)
    assert averages(np.zeros(4))["mean"] == (0, 0, 0)


@given(scores, scores)
def test_probability_of_improvement_is_the_mann_whitney_statistic(first, second):
    expected = stats.mannwhitneyu(first, second, method="asymptotic").statistic / (len(first) * len(second))
    assert probability_of_improvement(first, second).value == pytest.approx(expected)


def test_its_interval_matches_every_possible_resample():
    first, second = [3, 5, 8, 9], [1, 4, 5, 2]
    every_resample = [
        sum((a > b) + (a == b) / 2 for a in ours for b in theirs) / 16
        for ours in product(first, repeat=4)
        for theirs in product(second, repeat=4)
    ]
    assert_bounds_the_middle(probability_of_improvement(np.array(first), np.array(second)), every_resample)


def test_relative_percentages_need_a_positive_reference():
    assert relative_percentage(16.4, 30) == pytest.approx(54.67, abs=0.005)
    assert relative_percentage(0, 2) == 0
    assert all(math.isnan(relative_percentage(*pair)) for pair in [(1, 0), (-4, -2), (1, -2), (-1, 2)])


def test_a_band_aligns_seeds_that_evaluated_at_slightly_different_steps():
    steps_and_offsets = [([100, 200, 300], 0), ([96, 204, 299], 1), ([100, 190], 5)]
    found = band([curve(steps, np.array(steps) / 100 + offset) for steps, offset in steps_and_offsets])
    assert found.steps.tolist() == [100, 200, 300]
    assert found.runs.tolist() == [3, 3, 2]  # the third has not got to the end
    assert found.mean == pytest.approx([3, (2 + 3 + 6.9) / 3, 3.495])
    # The very intervals that a table would give for those values.
    for step, values in ((0, [1, 2, 6]), (2, [3, 3.99])):
        assert (found.low[step], found.high[step]) == pytest.approx(averages(np.array(values, float))["mean"][1:])


def test_the_first_crossing_counts_even_if_the_curve_falls_back():
    run = curve([100, 200, 300, 400], [0.3, 0.5, 0.2, 0.9])
    assert first_crossing(run, 0.5, 1) == (200, 2)
    assert first_crossing(run, 0.2, -1) == (300, 3)
    assert first_crossing(run, 1, 1) == (math.inf, math.inf)
