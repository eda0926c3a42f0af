"""Spare a reused Python worker two delays that are each longer than one of our tasks."""

import gc
import socket
import sys
import traceback

_modules_frozen = 0


def tune_worker() -> None:
    global _modules_frozen
    # The JVM holds back a task's input until its command is acknowledged, which Linux puts off for 40 ms.
    for frame, _ in traceback.walk_stack(None):
        connection = frame.f_locals.get("sock") if frame.f_code.co_name == "worker" else None
        if getattr(connection, "family", None) in (socket.AF_INET, socket.AF_INET6) and hasattr(socket, "TCP_QUICKACK"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # type: ignore[union-attr]
    # After each task Spark collects garbage, which walks every object of every imported library.
    if len(sys.modules) != _modules_frozen:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()
