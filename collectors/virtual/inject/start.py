"""Runs as each Python of the program starts: protects the files at once, and waits for it to import torch."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path

# A name of its own: the program's environment may hold no perfscope, or another version of it.
PACKAGE = "_perfscope_virtual"


def _start() -> None:
    spec = importlib.util.spec_from_file_location(PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.files.protection").protect()
    importlib.import_module(f"{PACKAGE}.files.uploads").switch_off()
    imports = importlib.import_module(f"{PACKAGE}.imports")
    imports.after_import("torch", lambda _: importlib.import_module(f"{PACKAGE}.session").begin())


if PACKAGE not in sys.modules:
    _start()
