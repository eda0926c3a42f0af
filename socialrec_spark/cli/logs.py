"""The job's log on standard error: plain lines or JSON, with secrets removed from messages and tracebacks."""

import logging
import sys
from typing import Any, Literal

from pythonjsonlogger.json import JsonFormatter

from socialrec_spark.redaction import redact, redact_record


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class _JsonFormatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        return redact_record(log_data)


def configure_logging(format: Literal["text", "json"]) -> None:
    """Send the package's log to standard error. A second call replaces what the first set up."""
    handler = logging.StreamHandler(sys.stderr)
    if format == "json":
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        handler.setFormatter(_JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("socialrec_spark")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False  # The root logger's handlers do not redact.
