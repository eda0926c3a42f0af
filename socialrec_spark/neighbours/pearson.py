"""Each user's most similar users, exact up to a budget of work."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.blocks.demand import Flags
from socialrec_spark.blocks.frames import to_frame
from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix
from socialrec_spark.blocks.space import Space
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.errors import InputError
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.similarity import deviations, most_similar, pair_similarity
from socialrec_spark.kernels.sparse import Rows, lowest_per_row
from socialrec_spark.progress import note, step
from socialrec_spark.settings import Seeded

_LEAST_BUDGET, _BUDGET_PER_RATING = 2_000_000_000, 100


class PairSettings(Seeded):
    pairBudget: int | None = Field(None, ge=1)
    """Most pairs of ratings to compare; past it the hottest items are sampled. By default 100 per rating, and
    at least 2 billion."""

    def budget(self, ratings: int) -> int:
        return self.pairBudget or max(_LEAST_BUDGET, _BUDGET_PER_RATING * ratings)


class NeighbourSettings(PairSettings):
    neighbours: int = Field(30, ge=1, le=10_000)
    """Most neighbours per user."""
    minOverlap: int = Field(3, ge=0)
    """θ1: neighbours have more than this many items in common."""
    minSimilarity: float = Field(0.5, ge=-1, lt=1)
    """θ2: neighbours have a Pearson similarity above this."""


@dataclass(frozen=True)
class PairWork:
    exact: int
    budget: int
    raters_kept: int | None  # per item, if the budget is exceeded
    items_sampled: int


def pair_work(item_counts: Blocks[np.ndarray], settings: PairSettings) -> PairWork:
    """Every rater of an item meets every rater that it keeps. Find the most that the budget lets it keep."""
    histograms = item_counts.map(lambda counts: np.unique(counts, return_counts=True)).collect()
    raters, items = np.concatenate(histograms, axis=1).astype(np.float64)
    budget = settings.budget(int(raters @ items))

    def work(kept: float) -> int:
        return int(items @ (raters * np.minimum(raters, kept)))

    if work(np.inf) <= budget:
        return PairWork(work(np.inf), budget, None, 0)
    kept = bisect_right(range(int(raters.max())), budget, key=work) - 1
    if kept < 2:
        raise InputError(f"pairBudget = {budget:,} is too small to compare any users; it needs at least {work(2):,}.")
    return PairWork(work(np.inf), budget, kept, int(items[raters > kept].sum()))


def sampled_raters(by_item: Matrix, value: str, settings: PairSettings, search: str) -> Blocks[Rows]:
    work, seed = pair_work(by_item.blocks.map(lambda block: block.counts), settings), settings.seed
    note(f"{search}_pairs", vars(work))
    if work.raters_kept:
        step(
            "%s pairs exceed the budget of %s: %s hot items keep %s raters each, so neighbours are approximate",
            *(f"{count:,}" for count in (work.exact, work.budget, work.items_sampled, work.raters_kept)),
        )

    def sample(block: Block) -> Rows:
        rows = block.rows(block[value])
        # The draw is by user alone. Hot items then keep the same users, whose overlaps stay whole.
        return lowest_per_row(rows, uniform(seed, rows.indices), work.raters_kept) if work.raters_kept else rows

    return by_item.blocks.map(sample)


def centred(ratings: Matrix) -> Matrix:
    return ratings.map(lambda block: block.holding(deviation=deviations(block.indptr, block["rating"])))


def find_neighbours(ratings: Matrix, settings: NeighbourSettings, only: Flags | None = None) -> Matrix:
    """Users by users, holding `similarity` and `overlap`. `only` flags the users whose neighbours are wanted."""
    raters = sampled_raters(centred(ratings).transpose(), "deviation", settings, "pearson")
    asking = ratings.rows_of(only)
    limits = settings.neighbours, settings.minOverlap, settings.minSimilarity

    def search(block: Block, theirs: Fetched) -> Columns:
        found = most_similar(block.ids, theirs.links(block["deviation"]), theirs.rows, *limits)
        return dict(zip(("row", "column", "similarity", "overlap"), found, strict=True))

    return Matrix.pack(centred(asking).blocks.map(search, asking.fetch_rows(raters)), (ratings.shape[0],) * 2)


def similarity_along(links: Matrix, ratings: Matrix) -> Blocks[np.ndarray]:
    """The Pearson similarity of the two ends of each link between users, with no thresholds."""
    rows = centred(ratings).blocks.map(lambda block: block.rows(block["deviation"]))
    return rows.map(lambda mine, theirs: pair_similarity(theirs.links(), mine, theirs.rows), links.fetch_rows(rows))


def neighbours_frame(space: Space, neighbours: Matrix) -> DataFrame:
    frame = to_frame(neighbours.blocks.map(Block.entries), "row int, column int, similarity double, overlap int")
    return space.users.decode(frame.toDF("user", "neighbour", "similarity", "overlap"), "user", "neighbour")
