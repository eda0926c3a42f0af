"""`Timeline`: when the ratings were given. "Now" is the latest of their times, and never the wall clock."""

import logging
from dataclasses import dataclass, replace
from math import floor
from typing import Self

import numpy as np

from socialrec_spark.engine.matrix import Block
from socialrec_spark.engine.memo import memoised
from socialrec_spark.engine.vocabulary import draws
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.settings import Settings

log = logging.getLogger(__name__)

SAMPLED_TIMES = 300_000
_LATEST_TIMES = 200  # of each block, which a sample may miss
_SAMPLE_STREAM = 0x71AE
_MOST_MISDATED = 0.05
RECENT_SHARE = 0.05
_LEAST_AFTER_CUT, _LEAST_BEFORE_CUT = 50, 0.4  # ratings, and a share of them


class TimeSettings(Settings):
    useTime: bool = True
    """Where ratings have times, predict what comes after the latest. Turn it off to predict rows that were held out at
    random, as a job does when `split` is set to `holdout` or `kfold`."""

    def timeline(self, training: TrainingSet) -> Timeline | None:
        return timeline_of(training) if self.useTime else None


@dataclass(frozen=True, eq=False)
class Timeline:
    """Times are Unix seconds. Any after `limit` are taken for mistakes, and count as of middling age."""

    times: np.ndarray  # a sorted sample of the others
    now: float
    limit: float
    period: float  # the age of the newest twentieth, in which half-lives are measured; 0 if all times are equal
    misdated: int = 0  # ratings after `limit`

    @classmethod
    def of(cls, sample: np.ndarray, latest: np.ndarray | None = None) -> Self:
        """From a random sample of the times, and perhaps the latest ones beyond it."""
        times = np.sort(sample)
        limit = _latest_believable(times)
        times = times[times <= limit]
        now = times[-1] if latest is None else latest[latest <= limit].max(initial=times[-1])
        older = times[times < times[-1]]
        start = min(times[int((1 - RECENT_SHARE) * len(times))], older[-1]) if len(older) else now
        return cls(times, float(now), limit, float(now - start))

    def believed(self, times: np.ndarray) -> np.ndarray:
        return np.where(times <= self.limit, times, self.times[len(self.times) // 2])

    def ages(self, times: np.ndarray) -> np.ndarray:
        """In periods."""
        return (np.maximum(self.now - self.believed(times), 0) / self.period).astype(np.float32)

    def cut(self, share: float, allow_few: bool = False) -> float | None:
        """The moment after which that share of the ratings lies, as nearly as equal times allow.

        None if times are too coarse or too few: if that leaves too little on either side, or with `allow_few`, nothing.
        """
        moments, counts = np.unique(self.times, return_counts=True)
        later = len(self.times) - np.cumsum(counts)
        most = max(share, 1 - _LEAST_BEFORE_CUT) * len(self.times)
        usable = later > 0 if allow_few else (later >= _LEAST_AFTER_CUT) & (later <= most)
        # By ratio, so that a handful of late ratings is no nearer to a fifth than a half is.
        misses = np.abs(np.log(later[usable] / (share * len(self.times))))
        return float(moments[usable][misses.argmin()]) if usable.any() else None

    def until(self, moment: float) -> Timeline:
        """As it stood then, with the same period."""
        return replace(self, times=self.times[self.times <= moment], now=moment)


def decayed(ages: np.ndarray, half_life: float) -> np.ndarray:
    return np.exp2(-np.minimum(ages / half_life, 60))  # never 0, and never so small that arithmetic slows down


def as_text(moment: float) -> str:
    return f"{np.datetime64(floor(moment), 's')}+00:00"  # which, unlike datetime, takes any year


def _latest_believable(times: np.ndarray) -> float:
    """A few times are wrong if they follow a silence in which fifty times as many ratings would have been given.

    It must also be well above any earlier silence, such as the step between times that are whole months.
    """
    first = len(times) - 1 - int(_MOST_MISDATED * len(times))
    places = np.arange(first, len(times))
    expected = np.maximum(50 * (len(times) - 1 - places), len(times) // 50)
    steps = np.diff(np.unique(times[: first + 1]))
    longest = np.maximum(
        times[places] - times[np.maximum(places - expected, 0)], 3 * steps[len(steps) // 2 :].max(initial=0)
    )
    last = np.argmax(np.append(np.diff(times[first:]), np.inf) > longest)
    return float(times[first + last] + longest[last])


@memoised
def measure_times(training: TrainingSet) -> Timeline:
    share = SAMPLED_TIMES / training.count

    def sampled(block: Block, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return block["time"][drawn < share], np.sort(block["time"])[-_LATEST_TIMES:]

    ratings = training.ratings.counted_by_user
    drawn = draws(ratings, training.ratings.hashes, _SAMPLE_STREAM)
    sample, latest = map(np.concatenate, zip(*ratings.blocks.map(sampled, drawn).collect(), strict=True))
    timeline = Timeline.of(sample, latest)
    limit, misdated = timeline.limit, 0
    if latest.max() > limit:
        misdated = int(ratings.blocks.map(lambda block: np.count_nonzero(block["time"] > limit)).sum())
        log.warning(
            "%s ratings are dated long after the rest, which end at %s. They count as of middling age.",
            f"{misdated:,}",
            as_text(timeline.now),
        )
    return replace(timeline, misdated=misdated)


def timeline_of(training: TrainingSet) -> Timeline | None:
    """None if the ratings have no times, or all have the same."""
    return timeline if training.has_times and (timeline := measure_times(training)).period else None
