"""Quality gates: limits that a run must meet before it is published."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from socialrec_spark.settings import Settings

log = logging.getLogger(__name__)

type Record = Mapping[str, Any]

_COUNTS = {"ratings": ("ratings", "rows"), "users": ("ratings", "users"), "trust edges": ("trust", "rows")}


class GateSettings(Settings):
    maxRmse: float | None = Field(None, ge=0)
    """The highest RMSE that may be published."""
    minNdcg: float | None = Field(None, ge=0, le=1)
    """The lowest NDCG that may be published."""
    maxRmseRise: float | None = Field(None, ge=0)
    """How far RMSE may lie above that of the latest good run, as a difference."""
    maxNdcgDrop: float | None = Field(None, ge=0, le=1)
    """How far NDCG may lie below that of the latest good run, as a difference."""
    maxInputShrink: float = Field(0.5, ge=0, le=1)
    """The share of its ratings, users or trust edges that a run may have lost since the last good one. 1 allows any."""


def failed_gates(settings: GateSettings, record: Record, previous: Record | None) -> list[str]:
    """A sentence for each gate on a metric that `record` fails. Without a `previous` run, any margin is met."""
    if previous and (before := _split_kind(previous)) != (now := _split_kind(record)) and before and now:
        log.info(
            "The last good run was scored on another kind of split (%s, not %s), so no gate compares with it.",
            before,
            now,
        )
        previous = None
    return [
        *_metric_failures("rmse", +1, record, previous, settings, "maxRmse", "maxRmseRise"),
        *_metric_failures("ndcg", -1, record, previous, settings, "minNdcg", "maxNdcgDrop"),
    ]


def _split_kind(record: Record) -> str | None:
    """Before format 4 it was not recorded, but followed from the inputs and settings."""
    if "split" in record:
        return record["split"]["kind"]
    return "test" if "test" in record.get("inputs", {}) else record.get("settings", {}).get("split")


def _metric_failures(
    metric: str,
    worse: int,
    record: Record,
    previous: Record | None,
    settings: Settings,
    limit_key: str,
    margin_key: str,
) -> Iterator[str]:
    """`worse` is the sign of a change for the worse."""
    limit, margin = getattr(settings, limit_key), getattr(settings, margin_key)
    label, value = metric.upper(), _number(record, "headline", metric)
    if value is None:
        for key in (limit_key, margin_key):
            if getattr(settings, key) is not None:
                yield f"{key} is set, but this run measured no {label}"
        return
    if limit is not None and _exceeds(worse * value, worse * limit):
        yield f"{label} {value:.6g} is worse than {limit_key} = {limit:g}"
    if margin is not None and previous is not None:
        before = _number(previous, "headline", metric)
        if before is None:
            yield f"{margin_key} is set, but the latest good run measured no {label}; publish one run without it"
        elif _exceeds(worse * value, worse * before + margin):
            yield f"{label} went from {before:.6g} to {value:.6g}, which is worse by over {margin_key} = {margin:g}"


def shrunken_inputs(settings: GateSettings, record: Record, previous: Record | None) -> list[str]:
    """A sentence that names each count which fell too far, if any did."""
    if previous is None or previous.get("generated_sample"):
        return []
    share, fallen = settings.maxInputShrink, []
    for label, path in _COUNTS.items():
        before, now = (_number(run, "inputs", *path) or 0 for run in (previous, record))
        if _exceeds(before - now, share * before):
            fallen.append(f"{label} from {before:,} to {now:,}")
    if not fallen:
        return []
    return [
        f"Since the last good run, the input has shrunk by more than maxInputShrink = {share:g}: {', '.join(fallen)}. "
        "If that is intended, repeat the command with --set maxInputShrink=1."
    ]


def _exceeds(value: float, bound: float) -> bool:
    return value > bound and not math.isclose(value, bound, rel_tol=1e-12)


def _number(record: Any, *keys: str) -> float | None:
    for key in keys:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record if record is not None and math.isfinite(record) else None
