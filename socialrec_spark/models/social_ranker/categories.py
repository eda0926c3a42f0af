"""Candidates and signals from the categories of a user's items."""

from dataclasses import dataclass

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.engine.vocabulary import IdHashes
from socialrec_spark.features.catalogue import NO_CATEGORY, Categories
from socialrec_spark.kernels.hashing import uniform
from socialrec_spark.kernels.pooling import Ties, top_items
from socialrec_spark.kernels.products import products_at
from socialrec_spark.kernels.sparse import SparseRows, among_lowest, find, pair_keys, row_sums

_OFFERED = 200  # of each category: its most popular items, and as many that have no rating
_FAVOURITES = 3  # a user's categories in which they are offered unrated items


def items_by_category(categories: Categories, popularity: VectorTable, hashes: IdHashes, seed: int) -> Matrix:
    """What each category offers. `share` is an item's share of its category's `popularity`: 0 if it has no rating."""

    def entries(ids: np.ndarray, category: np.ndarray, counts: np.ndarray) -> Columns:
        chosen = (category[:, 0] != NO_CATEGORY) & ~np.isnan(counts[:, 0])
        return {"row": category[chosen, 0].astype(np.int32), "column": ids[chosen], "count": counts[chosen, 0]}

    def offered(block: Block, items: np.ndarray) -> Block:
        counts = block["count"]
        best = among_lowest(block.indptr, -counts, _OFFERED) & (counts > 0)
        unrated = among_lowest(block.indptr, uniform(seed, items[block.column_ids]) + (counts > 0), _OFFERED) & (
            counts == 0
        )
        shares = counts / block.expand_rows(np.maximum(row_sums(block.indptr, counts), 1e-30))
        return block.with_values(share=shares.astype(np.float32)).keep(best | unrated)

    ids = popularity.partitioning.ids(popularity.size)
    whole = Matrix.shuffle(
        ids.map(entries, categories.of_items.own, popularity.own), (categories.size, popularity.size)
    )
    return whole.map(offered, hashes.items).store(now=False)


def category_leaders(offered: Matrix, popularity: VectorTable, count: int) -> VectorTable:
    """`popularity`, with NaN for all but the `count` most popular items of each category."""
    leaders = offered.map(lambda block: block.keep(among_lowest(block.indptr, -block["share"], count)))
    return popularity.map(lambda counts, flags: np.where(flags[:, None], counts, np.nan), leaders.filled_columns())


@dataclass(frozen=True)
class Interests:
    """One block of users by categories, holding the `share` of their ratings; and what those categories offer."""

    shares: Block
    offered: FetchedRows
    ties: Ties

    def add_candidates(self, so_far: SparseRows, seen: SparseRows, popular: int, unrated: int) -> SparseRows:
        (links, rows), users, shares = self.offered, self.shares.ids, self.shares["share"]
        so_far = top_items(users, links, rows.keep(rows.values > 0), popular, shares, so_far, seen)
        favourites = links.keep(among_lowest(links.indptr, -shares, _FAVOURITES))
        return top_items(users, favourites, rows.keep(rows.values == 0), unrated, None, so_far, seen, self.ties)

    def popularity_at(self, found: SparseRows) -> np.ndarray:
        """The chance of each item, if the user picks a category as before and then an item in it as everyone does."""
        links, rows = self.offered
        return products_at(links.with_values(self.shares["share"][:, None]), rows, found)[0][:, 0]


def category_shares(rated: Matrix, weights: Blocks[np.ndarray], categories: Categories) -> Matrix:
    """Users by categories, holding `share`. `weights` says how much each rating counts."""

    def add_up(block: Block, weight: np.ndarray, category: np.ndarray) -> Block:
        own = category[block.indices, 0].astype(np.int32)
        pairs, places = np.unique(pair_keys(block.row_ids, own), return_inverse=True)
        shares = np.bincount(places, block.shares(weight), len(pairs)).astype(np.float32)
        entries = {"row": (pairs >> 32).astype(np.int32), "column": pairs.astype(np.int32), "share": shares}
        summed = Block.pack(block.ids, block.step, entries)
        return summed.keep(summed.column_ids != NO_CATEGORY)

    return Matrix(rated.blocks.map(add_up, weights, categories.of_items.at(rated)), (rated.shape[0], categories.size))


def interests(shares: Matrix, offered: Matrix, hashes: IdHashes, seed: int) -> Blocks[Interests]:
    fetched = shares.fetch_rows(offered.blocks.map(lambda block: block.rows(block["share"])), is_stored=True)
    return shares.blocks.map(
        lambda block, rows, users, items: Interests(block, rows, Ties(seed, users[block.ids], items)), fetched, *hashes
    )


def with_interest(found: Block, shares: Block) -> Block:
    """Candidates that hold `category_number` and `popularity`, with the signals `category` and `unrated`."""
    asked = pair_keys(found.row_ids, found["category_number"].astype(np.int32))
    places, is_rated = find(pair_keys(shares.row_ids, shares.column_ids), asked)
    interest = np.append(shares["share"], np.float32(0))[places] * is_rated
    return found.with_values(**found.values, category=interest, unrated=(found["popularity"] == 0).astype(np.float32))
