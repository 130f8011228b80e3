"""Fingerprints of the code that a run uses. Comments, docstrings and layout do not count."""

import ast
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detector.ablation.user_parts import plugin_files, used_parts
from detector.runtime.plugins import neighbours_of
from detector.training.prepare import Setup

PACKAGE = Path(__file__).parent.parent
# Every other file of the package counts. These only take a command or present results, and no run imports them.
CANNOT_AFFECT_A_RUN = (
    "cli",
    "commands/writers",
    "ablation/analysis.py",
    "ablation/changes.py",
    "ablation/heat_maps.py",
    "ablation/latex.py",
    "ablation/plots.py",
    "ablation/report.py",
    "ablation/search",
    "ablation/statistics.py",
    "ablation/wording.py",
)
_DEFINITIONS = ast.ClassDef | ast.FunctionDef


def code_key(setup: Setup) -> str:
    """Of all the code: what `files_key` covers, and the parts that the calling program or another module defines."""
    texts = {files_key(setup)}
    plugins = plugin_files(setup.settings)
    for part in used_parts(setup):
        if part.__module__ not in plugins:
            texts.add(_defined_elsewhere(part))
    for plugin in _used_plugins(setup):
        unlisted = set(neighbours_of(plugin)) - _imported_neighbours(plugin)  # as through `importlib`
        texts.update(_plain(file.read_bytes()) for file in unlisted)
    return _digest(texts)


def files_key(setup: Setup) -> str:
    """Of the package and the plugins. It is the same in every process, so a worker can check it."""
    files = set(package_files())
    texts = set()
    for plugin, used_code in _used_plugins(setup).items():
        texts.add(used_code)
        files.update(_imported_neighbours(plugin))
    texts.update(_plain(file.read_bytes()) for file in files)
    return _digest(texts)


def package_files() -> list[Path]:
    left_out = [PACKAGE / name for name in CANNOT_AFFECT_A_RUN]
    return [file for file in PACKAGE.rglob("*.py") if not any(map(file.is_relative_to, left_out))]


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()


def _used_plugins(setup: Setup) -> dict[Path, str]:
    """The statements of each plugin that the run depends on, where there are any."""
    parts = used_parts(setup)
    used = {}
    for module, plugin in plugin_files(setup.settings).items():
        names = {_top_level_name(part) for part in parts if part.__module__ == module}
        if statements := _reached(plugin.read_bytes(), names, side_effects=True):
            used[plugin] = statements
    return used


def _top_level_name(part: Any) -> str:
    return part.__qualname__.partition(".")[0]


def _imported_neighbours(plugin: Path) -> set[Path]:
    """The files beside a plugin that its `import` statements lead to, those inside functions too."""
    neighbours: set[Path] = set()
    unread = [plugin]
    while unread:
        for name in _imported_names(unread.pop()) - {"detector"}:
            top = plugin.parent / name
            files = {file for file in (top.with_suffix(".py"), *top.rglob("*.py")) if file.is_file()}
            unread += files - neighbours
            neighbours |= files
    return neighbours


def _imported_names(file: Path) -> set[str]:
    modules = []
    for node in ast.walk(ast.parse(_plain(file.read_bytes()))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _defined_elsewhere(part: Any) -> str:
    """In a module, in the user's script, or in a notebook, which leaves only the compiled code."""
    try:
        source = inspect.getsource(sys.modules[part.__module__])
    except (KeyError, OSError, TypeError):
        functions = [part] if inspect.isfunction(part) else filter(inspect.isfunction, vars(part).values())
        return repr([(_compiled(function.__code__), function.__kwdefaults__) for function in functions])
    return _reached(source.encode(), {_top_level_name(part)}, side_effects=False)


def _compiled(code: Any) -> object:
    if not inspect.iscode(code):
        return code
    return code.co_code, code.co_names, [_compiled(constant) for constant in code.co_consts]


@functools.cache
def _plain(source: bytes) -> str:
    try:
        return ast.unparse(_without_docstrings(ast.parse(source)))
    except (SyntaxError, ValueError):  # a package beside a plugin may hold files that nothing imports
        return repr(source)


def _without_docstrings(node: Any) -> Any:
    if ast.get_docstring(node, clean=False) is not None:
        node.body = node.body[1:] or [ast.Pass()]
    for statement in node.body:
        if isinstance(statement, _DEFINITIONS):
            _without_docstrings(statement)
    return node


def _reached(source: bytes, definitions: set[str], side_effects: bool) -> str:
    """The statements that the named definitions need, and with `side_effects` those that may change anything."""
    module = _without_docstrings(ast.parse(source))
    statements = [statement for statement in module.body if not ast.unparse(statement).startswith("if __name__ ==")]
    needed_names = set(definitions)

    def is_needed(statement: ast.stmt) -> bool:
        if bound := _binds(statement):
            return bool(bound & needed_names)
        return side_effects or bool(_reads(statement) & needed_names)

    kept: set[ast.stmt] = set()
    while added := [statement for statement in statements if statement not in kept and is_needed(statement)]:
        kept.update(added)
        needed_names.update(*map(_reads, added))
    return "\n".join(ast.unparse(statement) for statement in statements if statement in kept)


def _reads(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _binds(statement: ast.stmt) -> set[str]:
    """The names that a statement defines, if that is all that it does."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names} - {"*"}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {target.id for target in targets if isinstance(target, ast.Name)}
    return set()
