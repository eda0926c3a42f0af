"""The command line of every job."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from socialrec_spark.cli.logs import configure_logging
from socialrec_spark.cli.settings_help import settings_help
from socialrec_spark.data.sources import Sources
from socialrec_spark.errors import SocialRecError
from socialrec_spark.pipeline.execute import execute
from socialrec_spark.pipeline.jobs import JOBS, Job, request_for
from socialrec_spark.pipeline.request import OperationSettings, Request, parse_assignments, read_config
from socialrec_spark.redaction import remember_options
from socialrec_spark.spark.jars import install_jars, remove_other_versions
from socialrec_spark.spark.session import start_session

log = logging.getLogger(__name__)

_INPUTS = {
    "ratings": "who rated what: a file, folder, glob or table. With no inputs, a generated sample is used",
    "trust": "who trusts whom",
    "test": "train on all of --ratings, then predict and score these rows",
    "pairs": "also predict these user and item pairs",
    "groups": "group and user; by default a group is a user and those whom they trust",
    "items": "the catalogue: item, and perhaps category and title",
    "trusted": "accounts known to be real, from which reputation flows; by default chosen from the data",
    "users": "make lists only for these users",
    "allowed": "recommend only these items",
    "blocked": "never recommend these items; with a user column too, not to that user",
}
_SHORTCUTS = {
    "--ratings-columns": ("ratingsColumns", "ROLES", "column roles by position, as in user,item,_,rating,time"),
    "--trust-columns": ("trustColumns", "ROLES", "likewise, from truster, trustee, strength, time and _"),
    "--top": ("top", "N", "the length of each recommendation list; default 10, 0 for none"),
    "--feedback": ("feedback", "implicit", "the values are counts or mere events, not ratings"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the job that the first argument names, and return the exit status."""
    parser = argparse.ArgumentParser(prog="socialrec", description="Trust-aware recommendation on Apache Spark.")
    commands = parser.add_subparsers(dest="job", required=True)
    for name, job in JOBS.items():
        shown: dict[str, Any] = {"description": job.summary, "epilog": settings_help(job.groups), "help": job.summary}
        _add_options(commands.add_parser(name, formatter_class=argparse.RawDescriptionHelpFormatter, **shown), job)
    commands.add_parser("install-jars", help="Copy the GraphFrames JARs into a pip-installed Spark, for offline use.")
    options = parser.parse_args(arguments)
    configure_logging("text")
    callers_session = SparkSession.getActiveSession()
    try:
        if options.job in JOBS:
            request = _request(options)
            operation = request.settings(OperationSettings)
            configure_logging(operation.logFormat, operation.verbose)
            execute(request)
        elif not remove_other_versions():
            install_jars(start_session("1g"))
    except SocialRecError as error:
        log.error("%s", error)
        return error.exit_status
    except Exception:
        log.exception("The run failed")
        return 1
    finally:
        with suppress(Py4JError, ConnectionError):  # the JVM may be what failed
            if callers_session is None and (ours := SparkSession.getActiveSession()):
                ours.stop()
    return 0


def run_job(name: str) -> None:
    """The whole of a file in jobs/."""
    sys.exit(main([name, *sys.argv[1:]]))


def _add_options(parser: argparse.ArgumentParser, job: Job) -> None:
    add = parser.add_argument
    for name in job.inputs:
        add(f"--{name}", metavar="PATH", help=job.help.get(name, _INPUTS[name]))
    if "model" in job.help:
        add("--model", metavar="PATH", required=job.needs_model, help=job.help["model"])
    for flag, (key, shown, text) in _SHORTCUTS.items():
        add(flag, dest=key, metavar=shown, help=text)
    add("--output", metavar="DIR", help="this run's folder; default: a new dated folder under output/")
    add("--run-id", metavar="ID", help="write to DIR/ID, and name it in DIR/LATEST once it is complete")
    add("--overwrite", action="store_true", help="replace a finished run that had other inputs or settings")
    add("--check", action="store_true", help="read and validate the inputs, estimate the work, and stop")
    add("--config", metavar="FILE", action="append", default=[], help="settings in TOML, or the name of a preset")
    add("--set", metavar="KEY=VALUE", action="extend", nargs="+", default=[], help="settings, which beat --config")


def _request(options: argparse.Namespace) -> Request:
    given = vars(options)
    values: dict[str, Any] = {}
    for name in options.config:
        values |= read_config(name)
    values |= parse_assignments(options.set)
    values |= {key: given[key] for key, _, _ in _SHORTCUTS.values() if given[key] is not None}
    for table in values.values():
        if isinstance(table, dict):  # before validation, whose errors may quote it
            remember_options(table)
    output = options.output or ("output" if options.run_id else f"output/{options.job}-{datetime.now():%Y%m%d-%H%M%S}")
    sources = Sources(**{field.name: given.get(field.name) for field in fields(Sources)})
    flags = {name: given.get(name) for name in ("run_id", "overwrite", "check", "model")}
    return request_for(options.job, sources, values, output, **flags)
