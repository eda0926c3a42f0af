"""Each user's candidate items, found inside kernels, and every signal's value for them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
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
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.social_ranker import categories as by_category
from socialrec_spark.models.social_ranker.people import friends_taste, links_to_people
from socialrec_spark.models.social_ranker.popularity import (
    TRENDS,
    best_unrated,
    item_trends,
    most_popular,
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


def candidates(sources: Sources, settings: ModelSettings, wanted: Flags, popularity: VectorTable) -> Matrix:
    """For the flagged users. Holds `signals`, with a column for each of the sources', and the values that lists show.

    `popularity` is NaN for items that must not be listed.
    """
    training, timeline, categories, names = sources.training, sources.timeline, sources.categories, sources.signals
    (users, items), hashes, quotas = sources.implicit_factors, training.ratings.hashes, settings.quotas()
    around = friends_taste(training.graph, users, wanted) if training.graph and settings.listTrust else None
    present = present_popularity(training, timeline, popularity)
    seeds = _by_taste(sources, wanted, around, popularity, quotas.taste).union(
        most_popular(training, wanted, present, quotas.popularity * (2 if timeline else 1))
    )

    rated = training.by_user.select_rows(wanted)
    alike_items = sources.item_weights or similar_items(training, settings, rated.filled_columns())
    item_rows = alike_items.blocks.map(lambda block: block.rows(block["weight"]))
    own = rated.map(partial(emphases, settings.feedback == "implicit", timeline), training.item_counts().at(rated))
    picks = training.by_user.map(partial(_picks, timeline))
    people = fetch_neighbour_rows(links_to_people(training, settings, wanted), picks, "weight", hashes, settings)

    interests, shares = [], []
    if categories:
        offered = by_category.items_by_category(categories, present, hashes, settings.seed)
        weights = own.blocks.map(
            lambda block: block["similar_items"] * _LASTING_INTEREST + block.values.get("recent_items", 0)
        )
        by_user = by_category.category_shares(rated, weights, categories).store(now=False)
        interests, shares = [by_category.interests(by_user, offered, hashes, settings.seed)], [by_user.blocks]
        if most := settings.maxPerCategory:  # so that lists still fill up
            leaders = by_category.category_leaders(offered, present, most + _SPARE_LEADERS)
            seeds = seeds.union(
                most_popular(training, wanted, leaders, -(-settings.top // most) * (most + _SPARE_LEADERS))
            )

    def gather(
        seed: Block, mine: Block, alike: FetchedRows, theirs: NeighbourRows, liked: by_category.Interests | None = None
    ) -> Columns:
        seen, recent = mine.rows(), None
        so_far = top_items(mine.ids, *alike, quotas.items, alike[0].values, seed.keep(~seed.repeats()).rows(), seen)
        if liked:
            so_far = liked.add_candidates(so_far, seen, quotas.category, quotas.unrated)
        if timeline:
            theirs, recent = (theirs.column(k) for k in (0, 1))
            so_far = recent.pool(quotas.people // 2, wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS)
        pooled = theirs.pool(
            quotas.people // (2 if timeline else 1), wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS
        )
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
        return found | ({"popular_in_category": liked.popularity_at(pooled)} if liked else {})

    gathered = seeds.blocks.map(gather, own.blocks, rated.fetch_rows(item_rows, is_stored=True), people, *interests)
    pooled = Matrix.pack(gathered, seeds.shape).store(sweep=True)

    tables: dict[tuple[str, ...], VectorTable] = {
        ("popularity",): popularity,
        ("rater_activity",): rater_activity(training),
    }
    if timeline:
        tables[TRENDS] = item_trends(training, timeline)
    if categories:
        tables["category_number",] = categories.of_items
    traits = [name for group in tables for name in group]

    def with_traits(block: Block, *rows: np.ndarray) -> Block:
        return block.with_values(
            **block.values, **dict(zip(traits, np.hstack(rows).T.take(block.indices, axis=1), strict=True))
        )

    def with_taste(block: Block, other: np.ndarray, *vectors: np.ndarray) -> Block:
        tastes = (np.maximum(dots(block.indptr, block.indices, rows, other), 0) for rows in vectors)
        return block.with_values(**block.values, **dict(zip(("taste", "friends_taste"), tastes, strict=False)))

    def complete(block: Block, alike: FetchedRows, ratings: np.ndarray, liked: Block | None = None) -> Block:
        known = block.values | propagated(block, block.values, alike, ratings > 0)
        known["rater_activity"] = known["rater_activity"] * block.expand_rows(ratings > 0)
        if liked:
            known["category"] = by_category.shares_at(liked, block.row_ids, block["category_number"].astype(np.int32))
            known["unrated"] = (block["popularity"] == 0).astype(np.float32)
        absent = np.zeros(len(block.indices), np.float32)
        signals = np.stack([known.get(name, absent) for name in names]).T  # several times as fast as by columns
        shown = {name: block[name] for name in ("trusted_raters", "because_of", "category_number") if name in known}
        kept, is_closed = block.with_values(signals=signals, **shown), np.isnan(block["popularity"])
        return kept.keep(~is_closed) if is_closed.any() else kept

    described = pooled.map(with_traits, *(table.at(pooled) for table in tables.values()))
    described = described.map(with_taste, items.at(pooled), users.own, *([around] if around else []))
    return described.map(complete, pooled.fetch_rows(item_rows, is_stored=True), training.user_counts, *shares)


def _by_taste(
    sources: Sources, wanted: Flags, around: Blocks[np.ndarray] | None, popularity: VectorTable, count: int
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
    return best_unrated(training, has_taste, tastes, open_items, count)


def _picks(timeline: Timeline | None, block: Block) -> Block:
    """`weight`: what each rating says to others. With times it has a second column, in which old ones fade."""
    weight = (block.expand_rows(block.counts + 10) ** -0.25).astype(np.float32)
    if timeline:
        weight = np.column_stack([weight, weight * decayed(timeline.ages(block["time"]), _PEOPLES_HALF_LIFE)])
    return block.with_values(weight=weight)
