"""From a ranker to lists: filter, score, cut, and give the reasons."""

from collections.abc import Callable

import numpy as np

from socialrec_spark.engine.blocks import Blocks
from socialrec_spark.engine.id_index import UNKNOWN
from socialrec_spark.engine.matrix import Block, Columns, Matrix, concatenate
from socialrec_spark.engine.solvers.factors import Factors
from socialrec_spark.engine.solvers.top import best_first, top_unseen_by_score
from socialrec_spark.errors import InputError
from socialrec_spark.features.catalogue import NEEDS_CATEGORIES
from socialrec_spark.features.timeline import timeline_of
from socialrec_spark.features.training_set import TrainingSet
from socialrec_spark.models.base.lists import Audience
from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.social_ranker.candidates import candidates
from socialrec_spark.models.social_ranker.people import degrees
from socialrec_spark.models.social_ranker.popularity import USUAL_TREND, trending
from socialrec_spark.models.social_ranker.scorer import Candidates, CategoryLimit
from socialrec_spark.models.social_ranker.training import Ranker
from socialrec_spark.progress import stage

_DISLIKE_DEVIATIONS = 0.75
_BATCH_CANDIDATES = 60_000  # scored together, which bounds a task's working memory


def make_lists(
    training: TrainingSet, settings: ModelSettings, ranker: Ranker, rating_filter: Factors | None, audience: Audience
) -> Blocks[Columns]:
    """Stored entries with `rank`, `score`, the reasons, and `predicted_rating` if there is a `rating_filter`."""
    scorer, top, most = ranker.scorer, settings.top, settings.maxPerCategory

    def cut(block: Block, found: Candidates, verdict: Columns) -> Columns:
        known = block.entries() | verdict | {"popularity": found.signals[:, found.names.index("popularity")]}
        del known["signals"], known["liked"]
        lists, step = [], max(1, _BATCH_CANDIDATES // max(1, block.counts.max(initial=0)))
        for first in range(0, len(block.ids) + 1, step):
            users, indptr = slice(first, first + step), block.indptr[first : first + step + 1]
            rows = slice(indptr[0], indptr[-1])
            batch = Candidates(
                indptr - indptr[0], found.names, found.signals[rows], found.ratings[users], found.edges[users]
            )
            limit = CategoryLimit(block["category_number"][rows].astype(np.int32), most) if most else None
            best = scorer.best(batch, verdict["liked"][rows], top, limit)
            listed = {name: values[rows][best.rows] for name, values in known.items()}
            because_of = np.where(best.helped_by_items, listed["because_of"], UNKNOWN)
            lists.append(
                listed | {"score": best.score, "rank": best.rank, "led_by": best.leader, "because_of": because_of}
            )
        return concatenate(lists)

    with stage("Lists"):
        return _map_candidates(cut, training, settings, ranker, rating_filter, audience).store()


def scored_candidates(
    training: TrainingSet, settings: ModelSettings, ranker: Ranker, rating_filter: Factors | None, audience: Audience
) -> Blocks[Columns]:
    """All that `make_lists` chooses from, with `score`, `predicted_rating` and the flags `liked` and `within_limit`."""
    scorer, most = ranker.scorer, settings.maxPerCategory

    def scored(block: Block, found: Candidates, verdict: Columns) -> Columns:
        evidence = scorer.evidence(found)
        score, within = scorer.score(evidence), np.ones(len(block.indices), bool)
        if most:
            limit = CategoryLimit(block["category_number"].astype(np.int32), most)
            within = limit.within(block.indptr, evidence, verdict["liked"])
        values = {"predicted_rating": score * np.nan} | verdict
        return block.with_values(**values, score=score, within_limit=within).entries()

    return _map_candidates(scored, training, settings, ranker, rating_filter, audience)


def baseline_lists(
    training: TrainingSet, top: int, audience: Audience, trend: str = USUAL_TREND
) -> dict[str, Blocks[Columns]]:
    """The most rated items that each user has not rated, and with times the highest by `trend`, one of HALF_LIVES."""
    wanted, counts = audience.flags(training), audience.popularity(training)
    rules = {"popularity": counts}
    if timeline := timeline_of(training):
        rules["trending"] = trending(training, timeline, trend, counts)

    def listed(block: Block, ratings: np.ndarray) -> Columns:
        return best_first(block.with_values(**block.values, popularity=ratings[block.indices, 0]), top)

    seen = audience.seen(training)
    found = {name: top_unseen_by_score(seen, wanted, scores, top) for name, scores in rules.items()}
    return {name: best.blocks.map(listed, counts.at(best)).store() for name, best in found.items()}


def _map_candidates(
    function: Callable[[Block, Candidates, Columns], Columns],
    training: TrainingSet,
    settings: ModelSettings,
    ranker: Ranker,
    rating_filter: Factors | None,
    audience: Audience,
) -> Blocks[Columns]:
    """`function` gets each block of the audience's candidates, their signals, and the filter's verdict on them."""
    sources = ranker.sources(training)
    names = sources.signals
    if settings.maxPerCategory and not sources.categories:
        raise InputError(NEEDS_CATEGORIES)

    def apply(block: Block, ratings: np.ndarray, edges: np.ndarray, verdict: Columns | None = None) -> Columns:
        signals = Candidates(block.indptr, names, block["signals"], ratings, edges)
        return function(block, signals, verdict or {"liked": np.ones(len(block.indices), bool)})

    wanted, popularity = audience.flags(training), audience.popularity(training)
    found = candidates(sources, settings, wanted, popularity, audience.seen(training))
    verdicts = [_judge(training, found, rating_filter, settings.minRating)] if rating_filter else []
    return found.blocks.map(apply, training.user_counts, degrees(training, settings), *verdicts)


def _judge(training: TrainingSet, found: Matrix, rating_filter: Factors, least: float | None) -> Blocks[Columns]:
    scale, margin = rating_filter.scale, _DISLIKE_DEVIATIONS * training.scale.unit

    def verdict(block: Block, predicted: np.ndarray, users: np.ndarray) -> Columns:
        usual = np.minimum(scale.rating(users[:, 0]), scale.mean)
        return {
            "predicted_rating": predicted,
            "liked": predicted >= (block.expand_rows(usual - margin) if least is None else least),
        }

    return found.blocks.map(verdict, rating_filter.predict(found), rating_filter.users.own)
