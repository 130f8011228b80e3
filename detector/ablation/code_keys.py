"""Fingerprints of the code that a run uses, so that an edit outdates the runs made before it."""

import ast
import hashlib
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detector.ablation.user_parts import file_of, plugin_files, used_parts
from detector.runtime.files import file_digest
from detector.runtime.plugins import neighbours_of
from detector.training.setup import Setup

PACKAGE = Path(__file__).parent.parent
# Every other file of the package counts. These only take a command or present results, and no run imports them.
CANNOT_AFFECT_A_RUN = (
    "cli",
    "commands/writers",
    "ablation/analysis.py",
    "ablation/changes.py",
    "ablation/csv_files.py",
    "ablation/heat_maps.py",
    "ablation/latex.py",
    "ablation/markdown.py",
    "ablation/outputs.py",
    "ablation/plots.py",
    "ablation/pooling.py",
    "ablation/reliance.py",
    "ablation/report.py",
    "ablation/search",
    "ablation/statistics.py",
    "ablation/tables.py",
    "ablation/wording.py",
)


def files_key(setup: Setup) -> str:
    """Of the package and the plugins. It is the same in every process, so a worker can check it."""
    plugins = _with_imports(plugin_files(setup.settings).values())
    return _digest(map(file_digest, [*package_files(), *plugins]))


def code_key(setup: Setup) -> str:
    """Of all the code: what `files_key` covers, and the parts that a script, a module or a notebook defines."""
    plugins = plugin_files(setup.settings)
    keys = {files_key(setup)}
    for plugin in plugins.values():
        keys.update(map(file_digest, neighbours_of(plugin)))  # which include those loaded through `importlib`
    for part in used_parts(setup):
        if part.__module__ in plugins:
            continue
        if file_of(part).is_file():
            keys.add(file_digest(file_of(part)))
        else:
            keys.add(repr(_compiled(part)))
    return _digest(keys)


def package_files() -> list[Path]:
    left_out = [PACKAGE / name for name in CANNOT_AFFECT_A_RUN]
    return [file for file in PACKAGE.rglob("*.py") if not any(map(file.is_relative_to, left_out))]


def _digest(keys: Iterable[str]) -> str:
    return hashlib.sha256(repr(sorted(keys)).encode()).hexdigest()


def _with_imports(scripts: Iterable[Path]) -> set[Path]:
    """With the files beside them that their `import` statements lead to, those inside functions too."""
    found = set(scripts)
    unread = [(script, script.parent) for script in found]
    while unread:
        file, folder = unread.pop()
        for name in _imported_names(file) - {"detector"}:
            top = folder / name
            new_files = set(filter(Path.is_file, (top.with_suffix(".py"), *top.rglob("*.py")))) - found
            unread += [(new_file, folder) for new_file in new_files]
            found |= new_files
    return found


def _imported_names(file: Path) -> set[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # a package beside a plugin may hold files that nothing imports
        return set()
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _compiled(value: Any) -> object:
    """A notebook leaves no file, only compiled code and the plain values that it reads."""
    if inspect.isclass(value):
        return [_compiled(member) for member in vars(value).values()]
    if inspect.isfunction(value):
        read = [value.__globals__.get(name) for name in value.__code__.co_names]
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return _compiled(value.__code__), [plain for plain in read + defaults if isinstance(plain, int | float | str)]
    if inspect.iscode(value):
        return value.co_code, value.co_names, [_compiled(constant) for constant in value.co_consts]
    return value if isinstance(value, int | float | str | tuple) else None
