"""The job's log on standard error: plain lines or JSON, with secrets removed from messages and tracebacks."""

import logging
import sys
from typing import Any, Literal

from pythonjsonlogger.json import JsonFormatter
from tqdm import tqdm

from socialrec_spark import progress
from socialrec_spark.redaction import redact, redact_record


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class _JsonFormatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        return redact_record(log_data)


class _AboveTheBar(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


def configure_logging(format: Literal["text", "json"], verbose: bool = False) -> None:
    """Send the package's log to standard error. A second call replaces what the first set up."""
    handler = _AboveTheBar(sys.stderr)
    if format == "json":
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        handler.setFormatter(_JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        handler.addFilter(lambda record: verbose or record.name != progress.log.name)
    logger = logging.getLogger("socialrec_spark")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False  # The root logger's handlers do not redact.
