"""Run users' own files, and enter what they register. Only `--plugin` leads here: no stored file names code."""

import re
import runpy
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from detector.errors import UserError
from detector.runtime.files import existing

_NEIGHBOURS: dict[Path, dict[str, Path]] = {}  # the modules that each plugin imported from its own folder


def load_plugins(paths: Iterable[str | Path]) -> None:
    files = [existing(path, "The plugin").resolve() for path in paths]
    for file in files:
        for name in _NEIGHBOURS.pop(file, {}):  # they may have been edited since
            sys.modules.pop(name, None)
    for file in files:
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # last, so that a file there never hides an installed package
        before = set(sys.modules)
        try:
            runpy.run_path(str(file), run_name=file.stem)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"The plugin {file} failed to load: {type(error).__name__}: {error}") from error
        imported = {name: getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - before}
        _NEIGHBOURS[file] = {name: Path(own) for name, own in imported.items() if own and _is_beside(name, own, file)}


def neighbours_of(plugin: Path) -> list[Path]:
    """The Python files beside a loaded plugin that it, or a plugin before it, imported."""
    shared = (files for other, files in _NEIGHBOURS.items() if other.parent == plugin.parent)
    return [file for files in shared for file in files.values() if file.suffix == ".py"]


def _is_beside(module: str, source: str, plugin: Path) -> bool:
    top = plugin.parent / module.partition(".")[0]
    return not module.startswith("detector.") and (
        Path(source).is_relative_to(top) or Path(source) == top.with_suffix(".py")
    )


def check_name(what: str, name: str, reserved: Collection[str]) -> None:
    if name in reserved or name == "none" or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise UserError(f"The {what} name '{name}' is taken, or is not letters, digits and _. Choose another.")


def enter(table: dict[str, Any], what: str, name: str, value: Any) -> None:
    """Running one file again is no clash. Nor is taking a name that the product has come to use since."""
    earlier = table.get(name)
    if earlier and earlier.__qualname__ != value.__qualname__ and not earlier.__module__.startswith("detector."):
        raise UserError(f"The {what} '{name}' is already registered, as {earlier.__qualname__}.")
    table[name] = value
