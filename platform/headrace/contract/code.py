"""Users' own Python, named as `module:name`."""

import hashlib
import re
import sys
import threading
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace.contract.errors import Misconfigured, did_you_mean

_REFERENCE = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+)")
_running = threading.RLock()


def located(reference: str, folder: Path) -> str:
    """With its file's path in place of the module, if that is in `folder`. Imports nothing."""
    if not (found := _REFERENCE.fullmatch(reference)):
        raise Misconfigured("Write this as `module:name`, such as `rules:make_badge`.")
    module, name = found.groups()
    if module.endswith(".py"):
        return f"{folder / module}:{name}"
    beside = folder / f"{module.replace('.', '/')}.py"
    return f"{beside}:{name}" if beside.is_file() else reference


def load(reference: str) -> tuple[Any, str]:
    """What it names, and a digest of its file. A file given by its path is run again whenever
    it has changed."""
    where, _, name = reference.rpartition(":")
    try:
        module = _run(Path(where)) if where.endswith(".py") else import_module(where)
    except (Exception, SystemExit) as error:
        raise Misconfigured(
            f"`{where}` could not be imported.",
            _cure(where, error),
            detail=f"{type(error).__name__}: {error}",
        ) from None
    if not hasattr(module, name):
        raise Misconfigured(f"`{where}` has no `{name}`.{did_you_mean(name, vars(module))}")
    file = Path(getattr(module, "__file__", None) or "")
    return getattr(module, name), _digest(file.read_bytes() if file.is_file() else b"")


def _cure(where: str, error: BaseException) -> str:
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    if where.endswith(".py"):
        is_missing = isinstance(error, OSError) and error.filename == where
    else:
        is_missing = f"{where}.".startswith(f"{module}.")
    if is_missing:
        return "It must be beside the configuration file, or installed where Headrace runs."
    return f"Install `{module}` where Headrace runs." if module else "Correct the error in it."


def _run(path: Path) -> ModuleType:
    """From its source: Python's own cache misses an edit made within the same second."""
    source = path.read_bytes()
    name = f"_headrace_{_digest(bytes(path) + source)}"
    with _running:
        if name not in sys.modules:
            if str(path.parent) not in sys.path:
                sys.path.append(str(path.parent))  # for the modules beside it
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(source, path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
