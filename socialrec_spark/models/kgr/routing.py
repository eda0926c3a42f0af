"""Have pairs answered in other blocks than their own."""

from collections.abc import Callable, Iterable

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate, partition_by_row
from socialrec_spark.kernels.sparse import row_indices

type Answer = Callable[[Matrix], Blocks[Columns]]


def route_queries(questions: Blocks[Columns], shape: tuple[int, int], answer: Answer) -> Blocks[Columns]:
    """Take each `row` and `column` to its row's block, and bring the answers back in the order asked."""
    count = questions.partitioning.count

    def label(mine: Columns, home: int) -> Columns:
        size = len(mine["row"])
        return mine | {"home": np.full(size, home, np.int32), "at": np.arange(size, dtype=np.int32)}

    def reply(block: Block, answers: Columns) -> Iterable[tuple[int, Columns]]:
        return partition_by_row({"row": block["home"], "at": block["at"], **answers}, count)

    def restore(pieces: list[Columns]) -> Columns:
        answers = concatenate(pieces)
        order = np.empty_like(answers["at"])
        order[answers["at"]] = np.arange(len(order))
        return {name: values[order] for name, values in answers.items() if name not in ("row", "at")}

    asked = Matrix.shuffle(questions.map(label, questions.partitioning.each(int)), shape)
    return asked.blocks.map(reply, answer(asked)).exchange().map(restore)


def mean_over_links(links: Matrix, pairs: Matrix, answer: Answer) -> Blocks[Columns]:
    """For each pair, an equal mixture of the answers for all that its row links to, or else the unknown id's."""

    def expand(block: Block, linked: Block) -> Columns:
        targets = linked.rows().take(row_indices(block.indptr))
        lonely = np.flatnonzero(np.diff(targets.indptr) == 0)
        pair = np.append(row_indices(targets.indptr), lonely)
        rows = np.append(targets.indices, np.full(len(lonely), UNKNOWN, np.int32))
        return {"row": rows, "column": block.column_ids[pair], "pair": pair}

    def mix(asked: Columns, answers: Columns) -> Columns:
        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(asked["pair"], values) / np.bincount(asked["pair"])

        prediction = mean(answers["prediction"])
        variance = mean(answers["spread"] ** 2 + (answers["prediction"] - prediction[asked["pair"]]) ** 2)
        mixed = {"baseline": mean(answers["baseline"]), "informed": mean(answers["informed"]) > 0}
        return mixed | {"prediction": prediction, "spread": np.sqrt(variance)}

    questions = pairs.blocks.map(expand, links.blocks)
    return questions.map(mix, route_queries(questions, (links.shape[1], pairs.shape[1]), answer))
