"""Settings as text, from their declarations: for `--help`, and for docs/settings.md."""

import json
import textwrap
from collections.abc import Iterable, Sequence

from pydantic.fields import FieldInfo

from socialrec_spark.run.request import JobSettings, OperationSettings
from socialrec_spark.settings import Settings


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
        lines += ["", f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [row for row in rows if row not in shown]
        shown.update(rows)
    return "\n".join(lines) + "\n"
