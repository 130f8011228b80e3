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
    plugins = [existing(path, "The plugin").resolve() for path in paths]
    for plugin in plugins:
        for module in _NEIGHBOURS.pop(plugin, {}):  # they may have been edited since
            sys.modules.pop(module, None)
    for plugin in plugins:
        _load(plugin)


def _load(plugin: Path) -> None:
    if str(plugin.parent) not in sys.path:
        sys.path.append(str(plugin.parent))  # last, so that a file there never hides an installed package
    imported_before = set(sys.modules)
    try:
        runpy.run_path(str(plugin), run_name=plugin.stem)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The plugin {plugin} failed to load: {type(error).__name__}: {error}") from error
    _NEIGHBOURS[plugin] = {}
    for module in sys.modules.keys() - imported_before:
        source = getattr(sys.modules[module], "__file__", None)
        if source and _is_beside(module, Path(source), plugin):
            _NEIGHBOURS[plugin][module] = Path(source)


def _is_beside(module: str, source: Path, plugin: Path) -> bool:
    top = plugin.parent / module.partition(".")[0]
    return not module.startswith("detector.") and (source.is_relative_to(top) or source == top.with_suffix(".py"))


def neighbours_of(plugin: Path) -> list[Path]:
    """The Python files beside a loaded plugin that it, or a plugin before it, imported as it ran."""
    files = []
    for other, modules in _NEIGHBOURS.items():
        if other.parent == plugin.parent:
            files += [file for file in modules.values() if file.suffix == ".py"]
    return files


def is_built_in(part: Any) -> bool:
    return part.__module__.startswith("detector.")


def check_name(what: str, name: str, reserved: Collection[str]) -> None:
    """Weights store only a part's name, so one name for two parts would open them with the wrong code."""
    if name in reserved:
        raise UserError(
            f"The {what} name '{name}' is taken by a built-in {what}. To use that one, remove yours from the plugin. "
            f"To use yours, register it under another name, such as 'my_{name}', and write that name in your YAML."
        )
    if name == "none" or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise UserError(f"The {what} name '{name}' is 'none', or is not letters, digits and _. Choose another.")


def enter(table: dict[str, Any], what: str, name: str, part: Any) -> None:
    """Running one file again is no clash. `check_name` decides which built-in parts may be replaced."""
    earlier = table.get(name)
    if earlier and not is_built_in(earlier) and earlier.__qualname__ != part.__qualname__:
        raise UserError(f"The {what} '{name}' is already registered, as {earlier.__qualname__}.")
    table[name] = part
