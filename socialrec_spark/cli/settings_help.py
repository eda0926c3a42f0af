"""Settings as text, from their declarations: for `--help`, and for docs/settings.md."""

import json
import textwrap
from collections.abc import Iterable, Sequence

from pydantic.fields import FieldInfo

from socialrec_spark.models.base.settings import ModelSettings
from socialrec_spark.models.weighted_als import WeightedALS
from socialrec_spark.pipeline.jobs import JOBS
from socialrec_spark.pipeline.request import JobSettings, OperationSettings
from socialrec_spark.settings import Settings

_INTRODUCTION = """# Settings

The defaults suit most data, and settings that are unset are chosen from the training ratings. Start with the first
table, and treat the rest as a reference.

A setting has one name everywhere:

| Where | Example |
|---|---|
| On the command line | `--set rank=20 top=5` |
| In a TOML file for `--config`, which `--set` overrides | `rank = 20` |
| In Python | `TrustWMF(rank=20)`, or `setRank(20)` |

`--config` also takes the name of a preset in `conf/`. A setting is listed once, under the first heading that has it.
A job's `--help` lists all of its own. This page is generated from the settings' declarations.
"""
_EVERYDAY = (
    "feedback", "top", "mutualTrust", "ratingsColumns", "trustColumns", "ratingsFilter", "maxBadShare", "split",
    "minRating", "maxPerCategory", "similarItems", "suggestTrustees", "embeddings", "keepRuns", "maxNdcgDrop",
    "maxRmseRise", "verbose", "logFormat", "seed",
)  # fmt: skip


def _fields(groups: Iterable[type[Settings]]) -> dict[str, FieldInfo]:
    return {name: field for group in groups for name, field in group.model_fields.items()}


def _everyday(fields: dict[str, FieldInfo]) -> dict[str, FieldInfo]:
    return {name: fields[name] for name in _EVERYDAY if name in fields}


def _default(field: FieldInfo) -> str:
    return "unset" if field.default is None else json.dumps(field.default)


def _description(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def settings_help(groups: Sequence[type[Settings]]) -> str:
    lines, fields = (
        ["settings, for --set and --config, with their defaults; the most used first:"],
        _fields((*groups, JobSettings, OperationSettings)),
    )
    for name, field in (_everyday(fields) | dict(sorted(fields.items()))).items():
        lines += [f"  {name} = {_default(field)}", textwrap.indent(textwrap.fill(_description(field), 90), " " * 6)]
    return "\n".join(lines)


def settings_tables(sections: dict[str, dict[str, FieldInfo]]) -> str:
    """Markdown. A setting stands in the first section that has it, and again only where it differs."""
    lines: list[str] = []
    shown: set[str] = set()
    for title, fields in sections.items():
        rows = [f"| `{name}` | {_default(field)} | {_description(field)} |" for name, field in fields.items()]
        if new := [row for row in rows if row not in shown]:
            lines += ["", f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *new]
        shown.update(rows)
    return "\n".join(lines) + "\n"


def settings_page() -> str:
    """docs/settings.md. To write it again: python -m socialrec_spark.cli.settings_help > docs/settings.md"""
    sections: dict[str, Sequence[type[Settings]]] = {
        "Inputs": [JobSettings],
        "Operation": [OperationSettings],
        "Every model": [ModelSettings],
    }
    sections |= {f"Job `{name}`": job.groups for name, job in JOBS.items() if not job.needs_model}
    sections["`WeightedALS`"] = [WeightedALS.params_type]
    first = {"What most users need": _everyday(_fields((*JOBS["trust-wmf"].groups, JobSettings, OperationSettings)))}
    return _INTRODUCTION + settings_tables(first | {title: _fields(groups) for title, groups in sections.items()})


if __name__ == "__main__":
    print(settings_page(), end="")
