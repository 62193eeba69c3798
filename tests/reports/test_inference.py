import numpy as np
import pytest
from scipy import stats

from grokops.reports import cells, inference, sentences
from grokops.reports.statistics import Sample

# Each with its true mean. The published division runs have a log-spread of 0.2 to 0.6.
SKEWED = {
    "lognormal 0.3": (lambda draw, shape: draw.lognormal(0, 0.3, shape), np.exp(0.045)),
    "lognormal 0.6": (lambda draw, shape: draw.lognormal(0, 0.6, shape), np.exp(0.18)),
    "lognormal 1": (lambda draw, shape: draw.lognormal(0, 1, shape), np.exp(0.5)),
    "gamma 2": (lambda draw, shape: draw.gamma(2, 1, shape), 2),
}


def exact(*values):
    return Sample.of(values, [True] * len(values))


def censored(*values):
    return Sample.of(values, [True] * (len(values) - 1) + [False])


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("name", SKEWED)
def test_intervals_cover_at_least_92_percent(name, seeds):
    times, mean = SKEWED[name]
    pairs = times(np.random.default_rng(0), (3000, 2, seeds))
    means = np.array([inference.mean_estimate(exact(*a)).interval for a, _ in pairs])
    ratios = np.array([inference.speed_up(exact(*2 * a), exact(*b)).interval for a, b in pairs])
    for intervals, truth in ((means, mean), (ratios, 2)):
        assert 0.92 <= np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) < 0.995


def test_the_speed_up_is_a_paired_jackknife_t_interval():
    above, below = np.array([10.0, 40, 90, 20, 60]), np.array([9.0, 11, 50, 30, 20])
    left_out = [np.log(np.delete(above, i).mean() / np.delete(below, i).mean()) for i in range(5)]
    error = np.sqrt(4 / 5 * np.sum((left_out - np.mean(left_out)) ** 2))
    expected = np.exp(stats.t.interval(0.95, 4, np.log(220 / 120), error))
    assert inference.speed_up(exact(*above), exact(*below)).interval == pytest.approx(expected)
    assert inference.speed_up(exact(*above), exact(*above / 2)).interval == pytest.approx((2, 2))


def test_two_seeds_give_no_interval_and_no_verdict():
    found = inference.speed_up(exact(100, 101), exact(10, 11))
    assert (found.interval, found.verdict) == (None, "not told apart")
    assert "needs 3 seeds" in sentences.to_decide(found)
    assert inference.mean_estimate(exact(100, 101)).interval is None


@pytest.mark.parametrize(
    ("baseline", "method", "bound", "verdict"),
    [
        (exact(100, 110, 120), exact(50, 52, 61), "", "faster"),
        (exact(50, 52, 61), exact(100, 110, 120), "", "slower"),
        (censored(100, 110, 120), exact(50, 52, 61), "≥", "faster"),
        (exact(50, 52, 61), censored(100, 110, 120), "≤", "slower"),
        (exact(100, 110, 120), censored(50, 52, 61), "≤", "not told apart"),
        (censored(50, 52, 61), exact(100, 110, 120), "≥", "not told apart"),
        (exact(100, 50, 120), exact(50, 90, 61), "", "not told apart"),
    ],
)
def test_a_verdict_allows_for_censoring(baseline, method, bound, verdict):
    found = inference.speed_up(baseline, method)
    assert (found.bound, found.verdict) == (bound, verdict)
    assert ("budget" in sentences.to_decide(found)) == (bool(bound) and verdict == "not told apart")


def test_two_lower_bounds_have_no_ratio():
    assert inference.speed_up(censored(1, 2, 3), censored(1, 2, 3)) is None


def test_the_seeds_said_to_decide_do_so_four_times_in_five():
    logs = 0.3 * np.array([-1, -1, 0, 1, 1])  # whose standard deviation is 0.3
    seeds = inference.speed_up(exact(*1.25 * np.exp(logs)), exact(*[1] * 5)).seeds_to_decide
    draws = 1.25 * np.random.default_rng(0).lognormal(0, 0.3, (1000, seeds))
    verdicts = [inference.speed_up(exact(*d), exact(*[1] * seeds)).verdict for d in draws]
    assert 0.7 < verdicts.count("faster") / 1000 < 0.9


def test_a_lower_bound_leaves_ranks_open():
    samples = [exact(1000), censored(3200), exact(3900), exact(5000)]
    ranks = [inference.rank(s, [other for other in samples if other is not s]) for s in samples]
    assert list(map(cells.rank, ranks)) == ["1", "2 to 4", "2 to 3", "3 to 4"]


def test_runs_that_all_failed_have_no_spread_and_no_interval():
    failed = Sample.of([900] * 3, [False] * 3)
    assert inference.mean_estimate(failed).interval is None
    assert cells.mean(failed, with_sd=True) == "≥ 900"
    assert cells.estimate(inference.speed_up(failed, exact(90, 100, 110))) == "≥ 9.0×"


def test_a_mean_is_rounded_to_its_spread_and_a_lower_bound_is_rounded_down():
    assert cells.mean(exact(52_345, 62_845, 73_345), with_sd=True) == "63,000 ± 10,000"
    assert cells.mean(exact(62_720, 62_845, 62_970), with_sd=True) == "62,840 ± 120"
    assert cells.mean(censored(52_345, 62_845, 73_345)) == "≥ 62,000"
    assert cells.mean(exact(62_845), with_sd=True) == "62,845"


@pytest.mark.parametrize(
    ("value", "interval", "bound", "verdict", "words"),
    [
        (
            30.92,
            (8.0, 115.73),
            "≥",
            "faster",
            "at least 30 times sooner than X (95% interval: 8.0 to 116)",
        ),
        (1.48, (1.004, 2.19), "", "faster", "1.5 times sooner than X (95% interval: 1.004 to 2.2)"),
        (1.13, (1.11, 1.15), "", "faster", "1.13 times sooner than X (95% interval: 1.11 to 1.15)"),
        (
            0.35,
            (0.2, 0.5),
            "≤",
            "slower",
            "at least 2.8 times as long as X (95% interval: 2.0 to 5.0)",
        ),
        (1.21, None, "≤", "not told apart", "is not told apart from X (speed-up at most 1.3)"),
    ],
)
def test_rounding_never_makes_a_claim_stronger(value, interval, bound, verdict, words):
    found = inference.SpeedUp(value, interval, bound, verdict, None)
    assert sentences.claim(found, "X").endswith(words)
