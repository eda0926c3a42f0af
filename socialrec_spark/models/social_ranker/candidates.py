"""Each user's candidate items, found inside kernels, and every signal's value for them."""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.solvers.top import top_unseen, top_unseen_by_score
from socialrec_spark.engine.vector_table import Sides, VectorTable
from socialrec_spark.features.catalogue import Categories
from socialrec_spark.features.neighbours.cosine import similar_items
from socialrec_spark.features.neighbours.rows import NeighbourRows, fetch_neighbour_rows
from socialrec_spark.features.timeline import Timeline, decayed
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.kernels.pooling import top_items
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.sparse import row_indices
from socialrec_spark.models.base.lists import PEOPLE
from socialrec_spark.models.base.settings import ModelSettings, Quotas
from socialrec_spark.models.social_ranker import categories as by_category
from socialrec_spark.models.social_ranker.people import friends_taste, links_to_people
from socialrec_spark.models.social_ranker.popularity import (
    TRENDS,
    item_trends,
    present_popularity,
    rater_activity,
)
from socialrec_spark.models.social_ranker.signals import (
    by_fitted_links,
    by_own_items,
    emphases,
    propagated,
    signal_names,
)

_CANDIDATE_WEIGHTS = np.array([2.0, 1.0, 1.0, 1.0])  # of PEOPLE
_PEOPLES_HALF_LIFE = 2.0  # periods
_LASTING_INTEREST = 0.2  # what a rating counts towards its category however old it is; a new one counts 1 more
_SPARE_LEADERS = 4  # of a category, for those that the user has rated or would dislike


@dataclass(frozen=True)
class Sources:
    """What candidates and signals come from."""

    training: TrainingSet
    implicit_factors: Sides
    item_weights: Matrix | None
    timeline: Timeline | None
    categories: Categories | None

    @property
    def signals(self) -> tuple[str, ...]:
        return signal_names(self.timeline is not None, self.categories is not None)


def candidates(
    sources: Sources, settings: ModelSettings, wanted: Flags, popularity: VectorTable, seen: Matrix
) -> Matrix:
    """For the flagged users. Holds `signals`, with a column for each of the sources', and the values that lists show.

    `popularity` is NaN for items that must not be listed, and `seen` holds those that one user must not get.
    """
    training, timeline, quotas = sources.training, sources.timeline, settings.quotas()
    hashes, users = training.ratings.hashes, sources.implicit_factors[0]
    around = friends_taste(training.graph, users, wanted) if training.graph and settings.listTrust else None
    present = present_popularity(training, timeline, popularity)
    seeds = _by_taste(sources, seen, wanted, around, popularity, quotas.taste).union(
        top_unseen_by_score(seen, wanted, present, quotas.popularity * (2 if timeline else 1))
    )

    rated = training.by_user.select_rows(wanted)
    alike_items = sources.item_weights or similar_items(training, settings, rated.filled_columns())
    item_rows = alike_items.blocks.map(lambda block: block.rows(block["weight"]))
    own = rated.map(partial(emphases, settings.feedback == "implicit", timeline), training.item_counts().at(rated))
    picks = training.by_user.map(partial(_picks, timeline))
    people = fetch_neighbour_rows(links_to_people(training, settings, wanted), picks, "weight", hashes, settings)

    interests, shares = [], None
    if categories := sources.categories:
        offered = by_category.items_by_category(categories, present, hashes, settings.seed)
        weights = own.blocks.map(
            lambda block: block["similar_items"] * _LASTING_INTEREST + block.values.get("recent_items", 0)
        )
        shares = by_category.category_shares(rated, weights, categories).store(now=False)
        interests = [by_category.interests(shares, offered, hashes, settings.seed)]
        if most := settings.maxPerCategory:  # so that lists still fill up
            each, needed = most + _SPARE_LEADERS, ceil(settings.top / most)
            leaders = by_category.category_leaders(offered, present, each)
            seeds = seeds.union(top_unseen_by_score(seen, wanted, leaders, needed * each))

    gather = partial(_gather, quotas, timeline is not None)
    gathered = seeds.blocks.map(
        gather, own.blocks, seen.blocks, rated.fetch_rows(item_rows, is_stored=True), people, *interests
    )
    pooled = Matrix.pack(gathered, seeds.shape).store(sweep=True)

    described = _with_taste(_with_traits(pooled, sources, popularity), pooled, sources.implicit_factors, around)
    if shares:
        described = described.map(by_category.with_interest, shares.blocks)
    alike = pooled.fetch_rows(item_rows, is_stored=True)
    return described.map(partial(_complete, sources.signals), alike, training.user_counts)


def _gather(
    quotas: Quotas,
    has_times: bool,
    seed: Block,
    mine: Block,
    excluded: Block,
    alike: FetchedRows,
    theirs: NeighbourRows,
    interests: by_category.Interests | None = None,
) -> Columns:
    """Add candidates to those of `seed`, and find the signals that need the rows behind them."""
    seen, recent, by_people = excluded.rows(), None, quotas.people // (2 if has_times else 1)
    so_far = top_items(mine.ids, *alike, quotas.items, alike[0].values, seed.keep(~seed.repeats()).rows(), seen)
    if interests:
        so_far = interests.add_candidates(so_far, seen, quotas.category, quotas.unrated)
    if has_times:
        theirs, recent = theirs.column(0), theirs.column(1)
        so_far = recent.pool(by_people, wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS)
    pooled = theirs.pool(by_people, wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS)
    found = {
        "row": mine.ids[row_indices(pooled.indptr)],
        "column": pooled.indices,
        **by_own_items(mine, alike, pooled),
        **dict(zip(PEOPLE, pooled.values["total"].T, strict=True)),
        **by_fitted_links(mine, theirs, pooled),
        "trusted_raters": pooled.values["raters"][:, PEOPLE.index("trustees")],
    }
    if recent:
        totals = recent.pool(0, wanted=pooled).values["total"].T
        found |= {f"recent_{cause}": total for cause, total in zip(PEOPLE, totals, strict=True)}
    return found | ({"popular_in_category": interests.popularity_at(pooled)} if interests else {})


def _with_traits(pooled: Matrix, sources: Sources, popularity: VectorTable) -> Matrix:
    """With what is known of each item, whoever the user."""
    names, tables = ["popularity", "rater_activity"], [popularity, rater_activity(sources.training)]
    if sources.timeline:
        names, tables = [*names, *TRENDS], [*tables, item_trends(sources.training, sources.timeline)]
    if sources.categories:
        names, tables = [*names, "category_number"], [*tables, sources.categories.of_items]

    def add(block: Block, *rows: np.ndarray) -> Block:
        columns = np.hstack(rows).T.take(block.indices, axis=1)
        return block.with_values(**block.values, **dict(zip(names, columns, strict=True)))

    return pooled.map(add, *(table.at(pooled) for table in tables))


def _with_taste(described: Matrix, pooled: Matrix, factors: Sides, around: Blocks[np.ndarray] | None) -> Matrix:
    """`described` has the entries of `pooled`, which is stored."""

    def add(block: Block, items: np.ndarray, *users: np.ndarray) -> Block:
        tastes = (np.maximum(dots(block.indptr, block.indices, rows, items), 0) for rows in users)
        return block.with_values(**block.values, **dict(zip(("taste", "friends_taste"), tastes, strict=False)))

    return described.map(add, factors[1].at(pooled), factors[0].own, *([around] if around else []))


def _complete(names: tuple[str, ...], block: Block, alike: FetchedRows, ratings: np.ndarray) -> Block:
    known = block.values | propagated(block, block.values, alike, ratings > 0)
    known["rater_activity"] = known["rater_activity"] * block.expand_rows(ratings > 0)
    absent = np.zeros(len(block.indices), np.float32)
    signals = np.stack([known.get(name, absent) for name in names]).T  # several times as fast as by columns
    shown = {name: block[name] for name in ("trusted_raters", "because_of", "category_number") if name in known}
    kept, is_closed = block.with_values(signals=signals, **shown), np.isnan(block["popularity"])
    return kept.keep(~is_closed) if is_closed.any() else kept


def _by_taste(
    sources: Sources,
    seen: Matrix,
    wanted: Flags,
    around: Blocks[np.ndarray] | None,
    popularity: VectorTable,
    count: int,
) -> Matrix:
    """A user without ratings borrows the taste of those `around` them."""
    training, (users, items) = sources.training, sources.implicit_factors
    open_items = items.map(lambda rows, counts: rows + 0 * counts, popularity.own)  # NaN marks those to pass over
    tastes = users.own
    if around:
        tastes = tastes.map(
            lambda own, theirs, counts: own + theirs * (counts == 0)[:, None], around, training.user_counts
        )
    has_taste = wanted.map(lambda flags, rows: flags & rows.any(axis=1), tastes)
    return top_unseen(seen, has_taste, tastes, open_items, count)


def _picks(timeline: Timeline | None, block: Block) -> Block:
    """`weight`: what each rating says to others. With times it has a second column, in which old ones fade."""
    weight = (block.expand_rows(block.counts + 10) ** -0.25).astype(np.float32)
    if timeline:
        weight = np.column_stack([weight, weight * decayed(timeline.ages(block["time"]), _PEOPLES_HALF_LIFE)])
    return block.with_values(weight=weight)
