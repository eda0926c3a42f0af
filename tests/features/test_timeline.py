import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from socialrec_spark.features.timeline import Timeline, as_text

DAY = 86_400


@given(st.integers(0, 99), st.integers(200, 5_000), st.integers(1, 8), st.floats(2, 8_000))
def test_a_few_dates_far_in_the_future_move_nothing(seed, count, wrong, years_ahead):
    times = np.random.default_rng(seed).uniform(0, 365 * DAY, count)
    mistakes = (1 + years_ahead) * 365 * DAY + DAY * np.arange(wrong)
    clean, found = Timeline.of(times), Timeline.of(np.append(times, mistakes))
    assert (found.now, found.period, found.cut(0.2)) == (times.max(), clean.period, clean.cut(0.2))
    assert found.believed(mistakes) == pytest.approx(np.median(times), abs=10 * DAY)


def test_a_short_last_period_is_believed():
    timeline = Timeline.of(np.append(np.repeat(np.arange(1.0, 12), 1_000), [12.0] * 3))
    assert (timeline.now, timeline.period, timeline.cut(0.05)) == (12, 1, 10)
    assert list(timeline.ages(np.array([12.0, 11, 1]))) == [0, 1, 11]


def test_now_may_lie_beyond_the_sample():
    assert Timeline.of(np.arange(1_000.0), latest=np.array([998, 1_001, 1e9])).now == 1_001


@pytest.mark.parametrize("times", [np.zeros(1_000), np.arange(60.0), np.repeat([1.0, 2], [100, 900])])
def test_times_that_are_too_coarse_or_too_few_have_no_cut(times):
    assert Timeline.of(times).cut(0.2) is None


def test_any_year_can_be_written():
    assert [as_text(0), as_text(4e11)[:5]] == ["1970-01-01T00:00:00+00:00", "14645"]
