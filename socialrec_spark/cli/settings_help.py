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

A setting has one name in `--set key=value`, in a TOML file for `--config`, and in Python (`TrustWMF(rank=20)` or
`setRank(20)`). `--set` beats `--config`, which also takes the name of a preset in `conf/`. A setting is listed once,
under the first job that has it; a job's `--help` lists all of its own. This page is generated from the declarations.
"""


def _fields(groups: Iterable[type[Settings]]) -> dict[str, FieldInfo]:
    return {name: field for group in groups for name, field in group.model_fields.items()}


def _default(field: FieldInfo) -> str:
    return "unset" if field.default is None else json.dumps(field.default)


def _description(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def settings_help(groups: Sequence[type[Settings]]) -> str:
    lines = ["settings, for --set and --config, with their defaults:"]
    for name, field in sorted(_fields((*groups, JobSettings, OperationSettings)).items()):
        lines += [f"  {name} = {_default(field)}", textwrap.indent(textwrap.fill(_description(field), 90), " " * 6)]
    return "\n".join(lines)


def settings_tables(sections: dict[str, Sequence[type[Settings]]]) -> str:
    """Markdown. A setting stands in the first section that has it, and again only where it differs."""
    lines: list[str] = []
    shown: set[str] = set()
    for title, groups in sections.items():
        rows = [f"| `{name}` | {_default(field)} | {_description(field)} |" for name, field in _fields(groups).items()]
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
    return _INTRODUCTION + settings_tables(sections | {"`WeightedALS`": [WeightedALS.params_type]})


if __name__ == "__main__":
    print(settings_page(), end="")
