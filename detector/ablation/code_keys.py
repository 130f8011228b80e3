"""A fingerprint of the code that one run uses. Comments, docstrings and layout do not count."""

import ast
import functools
import hashlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detector.config.settings import as_list
from detector.loss.iou import BOX_LOSSES
from detector.runtime.plugins import neighbours_of
from detector.training.prepare import Setup

PACKAGE = Path(__file__).parent.parent
_LIBRARIES = "abc", "builtins", "timm", "torch", "torchvision"
_DEFINITIONS = ast.ClassDef | ast.FunctionDef


def code_key(setup: Setup) -> str:
    files = set(PACKAGE.rglob("*.py"))
    plugins = {Path(path).stem: Path(path).expanduser().resolve() for path in as_list(setup.settings.plugin)}
    used: list[Any] = [kind for layer in setup.model.modules() for kind in type(layer).__mro__]
    roots, texts = defaultdict[str, set[str]](set), set[str]()
    for thing in {*used, BOX_LOSSES[setup.settings.box_loss]}:
        module = thing.__module__
        if module.startswith("detector."):
            files.update(_with_its_imports(module))
        elif module in plugins:
            roots[module].add(thing.__qualname__.partition(".")[0])
        elif module.partition(".")[0] not in _LIBRARIES:
            texts.add(_defined_elsewhere(thing))
    for stem, plugin in plugins.items():
        if text := _reached(plugin.read_bytes(), roots[stem]):
            texts.add(text)
            files.update(neighbours_of(plugin))
    texts.update(_plain(file.read_bytes()) for file in files)
    return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()


def _with_its_imports(module: str) -> Iterator[Path]:
    """Kinds of attention borrow from each other."""
    file = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    yield file
    for statement in ast.parse(file.read_bytes()).body if module.startswith("detector.model.attention.") else ():
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("detector.model."):
            yield from _with_its_imports(str(statement.module))


def _defined_elsewhere(thing: Any) -> str:
    """In a module, in the user's script, or in a notebook, which leaves only the compiled code."""
    try:
        source = inspect.getsource(sys.modules[thing.__module__])
    except (KeyError, OSError, TypeError):
        functions = [thing] if inspect.isfunction(thing) else filter(inspect.isfunction, vars(thing).values())
        return repr([(_compiled(own.__code__), own.__kwdefaults__) for own in functions])
    return _reached(source.encode(), {thing.__qualname__.partition(".")[0]}, effects=False)


def _compiled(code: Any) -> object:
    return (code.co_code, code.co_names, [*map(_compiled, code.co_consts)]) if inspect.iscode(code) else code


@functools.cache
def _plain(source: bytes) -> str:
    return ast.unparse(_without_docstrings(source))


def _without_docstrings(source: bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _DEFINITIONS) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]
    return tree


def _reached(source: bytes, roots: set[str], effects: bool = True) -> str:
    """The statements that the named definitions need, and with `effects` those that may change anything at all."""
    statements = [own for own in _without_docstrings(source).body if "if __name__ ==" not in ast.unparse(own)[:14]]
    names, kept = set(roots), set[int]()
    while fresh := [
        number
        for number, own in enumerate(statements)
        if number not in kept and (_binds(own) & names or (not _binds(own) and (effects or _reads(own) & names)))
    ]:
        kept.update(fresh)
        names.update(*(_reads(statements[number]) for number in fresh))
    return "\n".join(ast.unparse(statements[number]) for number in sorted(kept))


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
