"""Each row's highest entries of a product, dense or sparse, found without forming it."""

import numpy as np

from socialrec_spark.engine.blocks import Blocks, Flags
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, FetchedRows, Matrix
from socialrec_spark.engine.vector_table import VectorTable
from socialrec_spark.kernels.pooling import top_items
from socialrec_spark.kernels.scoring import keep_highest
from socialrec_spark.kernels.sparse import SparseRows, rank_in_row, row_indices

type Heaps = tuple[np.ndarray, np.ndarray]


def top_k_scores(
    users: Blocks[np.ndarray], items: VectorTable, excluded: Blocks[SparseRows], count: int
) -> Blocks[Heaps]:
    """Scores and items, a row per vector in `users`, in no order. Short lists are filled with -inf.

    Items whose vectors are NaN are passed over.
    """
    count = max(1, min(count, items.size))

    def offer(best: Heaps, vectors: np.ndarray, chunk: tuple[np.ndarray, np.ndarray], seen: SparseRows) -> Heaps:
        scores, found = best[0].copy(), best[1].copy()
        ids, rows = chunk
        offered = (ids != UNKNOWN) & ~np.isnan(rows[:, 0])
        keep_highest(scores, found, vectors, ids[offered], rows[offered], seen)
        return scores, found

    heaps = users.map(
        lambda rows: (np.full((len(rows), count), -np.inf, np.float32), np.zeros((len(rows), count), np.int32))
    )
    for turn, chunk in enumerate(items.chunks()):
        heaps = (heaps.store() if turn else heaps).map(offer, users, chunk, excluded)
    return heaps


def top_unseen(seen: Matrix, wanted: Flags, users: Blocks[np.ndarray], items: VectorTable, count: int) -> Matrix:
    """The highest inner products as `score`, for the flagged rows, among the columns that `seen` lacks for them."""
    excluded = seen.blocks.map(lambda block, flags: block.rows().take(np.flatnonzero(flags)), wanted)
    heaps = top_k_scores(users.map(lambda rows, flags: rows[flags], wanted), items, excluded, count)
    entries = seen.blocks.map(lambda block, flags, best: heap_entries(block.ids[flags], best), wanted, heaps)
    return Matrix.pack(entries, seen.shape)


def top_unseen_by_score(seen: Matrix, wanted: Flags, scores: VectorTable, count: int) -> Matrix:
    """The same, where a column has one score for everyone."""
    return top_unseen(seen, wanted, wanted.map(lambda flags: np.ones((len(flags), 1), np.float32)), scores, count)


def heap_entries(users: np.ndarray, heaps: Heaps) -> Columns:
    """`row`, `column` and `score`, in no order."""
    scores, found = heaps
    filled = scores > -np.inf
    return {"row": np.repeat(users, filled.sum(axis=1)), "column": found[filled], "score": scores[filled]}


def best_first(block: Block, top: int) -> Columns:
    """The entries of highest `score` in each row, with their `rank`."""
    rank = rank_in_row(block.indptr, -block["score"])
    return block.with_values(**block.values, rank=rank).keep(rank <= top).entries()


def top_k_product(first: Matrix, value: str, onward: Blocks[SparseRows], limit: int) -> Matrix:
    """A square product, cut to each row's highest positive entries off the diagonal. It holds them as `weight`."""

    def follow(block: Block, theirs: FetchedRows) -> Columns:
        oneself = SparseRows(np.arange(len(block.ids) + 1), block.ids, block.ids)
        found = top_items(block.ids, *theirs, limit, block[value], excluded=oneself)
        kept = found.keep(found.values > 0)
        return {"row": block.ids[row_indices(kept.indptr)], "column": kept.indices, "weight": kept.values}

    return Matrix.pack(first.blocks.map(follow, first.fetch_rows(onward)), (first.shape[0],) * 2)
