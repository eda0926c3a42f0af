"""Each user's most similar users, exact up to a budget of work."""

from bisect import bisect_right

import numpy as np
from pydantic import Field
from pyspark.sql import DataFrame

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.memo import memoised_rows
from socialrec_spark.engine.vocabulary import decode
from socialrec_spark.errors import InputError
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.similarity import deviations, most_similar, pair_similarity
from socialrec_spark.kernels.sparse import SparseRows, lowest_per_row
from socialrec_spark.progress import note, stage, step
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


def sampled_raters(by_item: Matrix, value: str, settings: PairSettings, search: str) -> Blocks[SparseRows]:
    """Every rater of an item meets every rater that it keeps. It keeps as many as the budget allows."""
    histograms = by_item.blocks.map(lambda block: np.unique(block.counts, return_counts=True)).collect()
    raters, items = np.concatenate(histograms, axis=1).astype(np.float64)
    budget, seed, kept = settings.budget(int(raters @ items)), settings.seed, None

    def work(most: float) -> int:
        return int(items @ (raters * np.minimum(raters, most)))

    if work(np.inf) > budget:
        if (kept := bisect_right(range(int(raters.max())), budget, key=work) - 1) < 2:
            raise InputError(
                f"pairBudget = {budget:,} is too small to compare any users; it needs at least {work(2):,}."
            )
        step(
            f"{work(np.inf):,} pairs exceed the budget: items keep {kept:,} raters each, so neighbours are approximate"
        )
    sampled = int(items[raters > kept].sum()) if kept else 0
    note(f"{search}_pairs", {"exact": work(np.inf), "budget": budget, "raters_kept": kept, "items_sampled": sampled})

    def sample(block: Block) -> SparseRows:
        rows = block.rows(block[value])
        # The draw is by user alone. Hot items then keep the same users, whose overlaps stay whole.
        return lowest_per_row(rows, uniform(seed, rows.indices), kept) if kept else rows

    return by_item.blocks.map(sample)


def centred(ratings: Matrix) -> Matrix:
    return ratings.map(lambda block: block.with_values(deviation=deviations(block.indptr, block["rating"])))


@memoised_rows
def find_neighbours(training: TrainingSet, settings: NeighbourSettings, only: Flags | None) -> Matrix:
    """Users by users, holding `similarity` and `overlap`. `only` flags the users whose neighbours are wanted."""
    ratings, asking = training.by_user, training.by_user.select_rows(only)
    limits = settings.neighbours, settings.minOverlap, settings.minSimilarity

    def search(block: Block, theirs: FetchedRows) -> Columns:
        links, rows = theirs
        found = most_similar(block.ids, links.with_values(block["deviation"]), rows, *limits)
        return dict(zip(("row", "column", "similarity", "overlap"), found, strict=True))

    with stage("Pearson neighbours"):
        raters = sampled_raters(centred(ratings).transpose(), "deviation", settings, "pearson")
        found = centred(asking).blocks.map(search, asking.fetch_rows(raters))
        return Matrix.pack(found, (ratings.shape[0],) * 2).store(sweep=True)


def similarity_along(links: Matrix, ratings: Matrix) -> Blocks[np.ndarray]:
    """The Pearson similarity of the two ends of each link between users, with no thresholds."""
    rows = centred(ratings).blocks.map(lambda block: block.rows(block["deviation"]))
    return rows.map(lambda mine, theirs: pair_similarity(theirs[0], mine, theirs[1]), links.fetch_rows(rows))


def neighbours_frame(training: TrainingSet, settings: NeighbourSettings) -> DataFrame:
    users, entries = training.vocabulary.users, find_neighbours(training, settings, None).entries()
    return decode(entries, ("user", users), ("neighbour", users), "similarity double", "overlap int")
