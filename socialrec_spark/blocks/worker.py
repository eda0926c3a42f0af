"""Spare a reused Python worker two chores that would each take longer than one of our tasks."""

import gc
import sys
import zipimport

_modules_frozen = 0


def tune_worker() -> None:
    global _modules_frozen
    # Before each task Spark has every zip importer read its archive again. Python makes them anew when needed.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    # After each task it collects garbage, which walks every object of every imported library.
    if len(sys.modules) != _modules_frozen:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()
