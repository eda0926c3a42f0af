"""`Request`: everything that one run was asked to do, validated."""

import hashlib
import json
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from socialrec_spark.data.sources import InputSettings, Sources
from socialrec_spark.errors import InputError
from socialrec_spark.io.output import OutputSettings
from socialrec_spark.pipeline.gates import GateSettings
from socialrec_spark.settings import Settings, refuse_unknown


class OperationSettings(OutputSettings, GateSettings):
    """These change no result, so a retry may change them."""

    logFormat: Literal["text", "json"] = "text"
    """Plain lines, or one JSON object a line. The JSON log always has every step."""
    verbose: bool = False
    """Log every stage, iteration and trial."""


class JobSettings(InputSettings):
    report: bool = True
    """Write report.html."""
    reportUsers: bool = False
    """Let the report's sample lists name their users, and the items of theirs that led to each entry."""


@dataclass(frozen=True)
class Request:
    job: str
    sources: Sources
    groups: Sequence[type[Settings]]
    values: dict[str, Any] = field(repr=False)
    output: str
    run_id: str | None = None
    overwrite: bool = False
    check: bool = False
    model: str | None = None  # to score from, or to start from
    model_groups: Sequence[type[Settings]] = ()

    def __post_init__(self) -> None:
        groups: list[type[Settings]] = [*self.groups, JobSettings, OperationSettings]
        refuse_unknown(self.values, {key for group in (*groups, *self.model_groups) for key in group.model_fields})
        for group in groups:
            self.settings(group)

    @property
    def method(self) -> str:
        """Of a training job: its name in the registry and in `metrics/`."""
        return self.job.replace("-", "_")

    def settings[S: Settings](self, group: type[S]) -> S:
        return group.from_mapping(self.values)

    def resolved(self) -> dict[str, Any]:
        """Every setting that bears on the result, without secrets."""
        model_groups = {key for group in self.model_groups for key in group.model_fields}
        handed_on = {key: value for key, value in self.values.items() if key in model_groups}
        groups: list[type[Settings]] = [JobSettings, *self.groups]
        for group in groups:
            handed_on |= self.settings(group).model_dump(mode="json")
        return handed_on

    def identity(self, fingerprints: dict[str, str]) -> str:
        # Reader options may hide a URL, and another URL is another input.
        options = [self.settings(JobSettings).reader(name) for name in self.sources.given()]
        facts = [self.job, version("socialrec-spark"), self.resolved(), options, fingerprints]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def read_config(name: str) -> dict[str, Any]:
    """A TOML file, or a preset by its name."""
    package = Path(str(files("socialrec_spark")))
    folders = (package, package.parent) if Path(name).parent.name in ("", "conf") else ()
    for place in [Path(name), *(folder / "conf" / f"{Path(name).stem}.toml" for folder in folders)]:
        if place.is_file():
            try:
                return tomllib.loads(place.read_text(encoding="utf-8-sig"))
            except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
                raise InputError(f"{name} is not valid TOML: {error}") from None
    raise InputError(f"There is no settings file or preset {name!r}.")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value`, where the value is TOML or else plain text, and `table.key=value` sets one entry."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        name, dot, entry = key.strip().partition(".")
        values[name] = values.get(name, {}) | {entry: value} if dot else value
    return values
