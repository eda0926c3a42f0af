"""Each user's candidate items, found inside kernels, and every signal's value for them."""

import numpy as np

from socialrec_spark.blocks.matrix import Block, Columns, Fetched, Matrix, concatenate
from socialrec_spark.blocks.spread import Blocks
from socialrec_spark.blocks.table import Table
from socialrec_spark.graph.network import Network
from socialrec_spark.kernels.pooling import best_supported, pool
from socialrec_spark.kernels.scoring import dots
from socialrec_spark.kernels.social import weighted_sums
from socialrec_spark.kernels.sparse import owners, row_sums
from socialrec_spark.models.lists.settings import ListSettings
from socialrec_spark.models.training import Training
from socialrec_spark.neighbours.borrowing import Borrowed, borrow
from socialrec_spark.solvers.top import Heaps, highest

_PEOPLE = "similar_users", "trustees", "trusters", "two_hop_trust"
_CANDIDATE_WEIGHTS = np.array([2.0, 1.0, 1.0, 1.0])  # of those people
SIGNALS = "taste", "similar_items", *_PEOPLE, "friends_taste", "popularity"


def offered(training: Training, allowed: Blocks[np.ndarray] | None = None) -> Table:
    """Each item's number of ratings, or NaN for one that must not be recommended."""
    counts = training.item_counts
    permitted = allowed or counts.own.map(lambda rows: np.ones(len(rows), bool))
    return Table(
        counts.own.map(lambda rows, flags: np.where((rows > 0) & flags[:, None], rows, np.float32("nan")), permitted),
        counts.size,
        1,
    )


def best_unrated(
    training: Training, wanted: Blocks[np.ndarray], users: Blocks[np.ndarray], items: Table, count: int
) -> Blocks[Columns]:
    """`row`, `column` and `score` of the highest inner products, for the flagged users."""
    rated = training.by_user.blocks.map(lambda block, flags: block.rows().take(np.flatnonzero(flags)), wanted)

    def entries(block: Block, flags: np.ndarray, heaps: Heaps) -> Columns:
        found = heaps[0] > -np.inf
        return {
            "row": np.repeat(block.ids[flags], found.sum(axis=1)),
            "column": heaps[1][found],
            "score": heaps[0][found],
        }

    heaps = highest(users.map(lambda rows, flags: rows[flags], wanted), items, rated, count)
    return training.by_user.blocks.map(entries, wanted, heaps)


def most_popular(training: Training, wanted: Blocks[np.ndarray], popularity: Table, count: int) -> Blocks[Columns]:
    return best_unrated(
        training, wanted, wanted.map(lambda flags: np.ones((len(flags), 1), np.float32)), popularity, count
    )


def candidates(
    training: Training,
    settings: ListSettings,
    picks: tuple[Table, Table],
    wanted: Blocks[np.ndarray],
    popularity: Table,
) -> Matrix:
    """For the flagged users. Holds `signals`, a column for each of SIGNALS, and `trusted_raters`."""
    users, items = picks
    by_taste, by_popularity, by_items, by_people = settings.quotas()
    open_items = Table(items.own.map(lambda rows, counts: rows + 0 * counts, popularity.own), items.size, items.width)
    tastes, around = users.own, None
    if training.network and settings.listTrust:
        around = _friends_taste(training.network, users, wanted)
        tastes = tastes.map(
            lambda own, theirs, counts: own + theirs * (counts == 0)[:, None], around, training.user_counts
        )
    has_taste = wanted.map(lambda flags, rows: flags & rows.any(axis=1), tastes)
    found = (
        best_unrated(training, has_taste, tastes, open_items, by_taste),
        most_popular(training, wanted, popularity, by_popularity),
    )
    seeds = Matrix.pack(found[0].map(lambda *parts: concatenate([*parts]), found[1]), training.by_user.shape)

    rated = training.by_user.rows_of(wanted)
    alike_items = training.similar_items(settings, rated.filled_columns())
    similar = rated.fetch_rows(alike_items.blocks.map(lambda block: block.rows(block["weight"])))
    damped = training.by_user.map(
        lambda block: block.holding(pick=(block.of_rows(block.counts + 10) ** -0.25).astype(np.float32))
    )
    people = borrow(_links(training, settings, wanted), damped, "pick", settings)

    def gather(seed: Block, mine: Block, alike: Fetched, theirs: Borrowed) -> Columns:
        picked, neighbours, seen = alike.links(), alike.rows, mine.rows()
        first = seed.keep(~seed.repeats()).rows()
        so_far = best_supported(mine.ids, picked, neighbours, by_items, picked.values, wanted=first, excluded=seen)
        pooled = theirs.pool(by_people, wanted=so_far, excluded=seen, by_total=_CANDIDATE_WEIGHTS)
        return {
            "row": mine.ids[owners(pooled.indptr)],
            "column": pooled.items,
            "similar_items": pool(mine.ids, picked, neighbours, 0, wanted=pooled.rows()).total[:, 0],
            **dict(zip(_PEOPLE, pooled.total.T, strict=True)),
            "trusted_raters": pooled.raters[:, _PEOPLE.index("trustees")],
        }

    pooled = Matrix.pack(seeds.blocks.map(gather, rated.blocks, similar, people), seeds.shape).store(sweep=True)

    def complete(block: Block, other: np.ndarray, counts: np.ndarray, *vectors: np.ndarray) -> Block:
        known = block.values | {"popularity": counts[block.indices, 0]}
        for name, rows in zip(("taste", "friends_taste"), vectors, strict=False):
            known[name] = np.maximum(dots(block.indptr, block.indices, rows, other), 0)
        absent = np.zeros(len(block.indices), np.float32)
        signals = np.column_stack([known.get(name, absent) for name in SIGNALS])
        kept = block.holding(signals=signals, trusted_raters=block["trusted_raters"])
        return kept.keep(~np.isnan(known["popularity"]))

    return pooled.map(complete, items.at(pooled), popularity.at(pooled), users.own, *([around] if around else []))


def _friends_taste(network: Network, users: Table, wanted: Blocks[np.ndarray]) -> Blocks[np.ndarray]:
    """The sum of the directions of the vectors of those whom a user trusts or is trusted by."""
    friends = network.friends.rows_of(wanted)

    def add(block: Block, vectors: np.ndarray, degree: np.ndarray) -> np.ndarray:
        weights = (degree[:, 0] + 1) ** -0.25 / (np.linalg.norm(vectors, axis=1) + 0.05)
        return weighted_sums(block.indptr, block.indices, weights[block.indices], vectors)

    return friends.blocks.map(add, users.at(friends), network.degrees.at(friends)).store()


def degrees(training: Training, settings: ListSettings) -> Blocks[np.ndarray]:
    if training.network and settings.listTrust:
        return training.network.degrees.own.map(lambda rows: rows[:, 0])
    return training.user_counts.map(np.zeros_like)


def _links(training: Training, settings: ListSettings, wanted: Blocks[np.ndarray]) -> list[Matrix | None]:
    """Similar users, trustees, trusters and those two hops away. Each kind's weights have unit length per user."""
    links: list[Matrix | None] = [training.similar_users(settings, settings.listNeighbours, wanted), None, None, None]
    if (network := training.network) and settings.listTrust:
        links[1:3] = [
            edges.map(
                lambda block, degree: block.holding(weight=(degree[block.indices, 0] + 1) ** -0.25),
                network.degrees.at(edges),
            )
            for edges in (network.trustees.rows_of(wanted), network.trusters.rows_of(wanted))
        ]
        links[3] = network.two_hops(wanted)

    def unit(block: Block) -> Block:
        return block.holding(
            weight=block["weight"] / np.sqrt(block.of_rows(row_sums(block.indptr, block["weight"].astype(float) ** 2)))
        )

    return [matrix and matrix.map(unit) for matrix in links]
