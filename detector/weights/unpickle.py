"""Open a file of `torch.save` as plain data. No class or function that it names is imported or run."""

import pickletools
import sys
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from detector.errors import UserError, brief, some
from detector.runtime import limits

# Of Python's own library, a checkpoint has use for these alone. A file that asks for more is meant to run something.
_HARMLESS_MODULES = {"argparse", "collections", "datetime", "pathlib", "random"}
_HARMLESS_BUILTINS = "bool bytes dict float frozenset getattr int list object range slice str tuple type"
_HARMLESS_NAMES = {
    *(f"builtins.{name}" for name in _HARMLESS_BUILTINS.split()),
    "copyreg._reconstructor",
    "functools.partial",
    "types.SimpleNamespace",
}


class Inert:
    """Stands in for a class or a function. It keeps the attributes that the file gives it, and has no behaviour."""

    def __init__(self, *_: object) -> None:
        """Any arguments are dropped."""

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def _load_type(name: object) -> type:
    """dill writes a built-in type as a call to its function of this name."""
    return set if name == "set" else Inert


# What a file goes on to call or to fill, so that an inert object would not do.
_REPLACEMENTS = {
    "dill._dill._load_type": _load_type,
    "collections.defaultdict": lambda *_: OrderedDict(),
    "builtins.getattr": lambda *_: Inert,
}


def read_pickle(path: Path) -> Any:
    """Tensors and plain containers are as they were saved. Any other object is an `Inert` with its class's name."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is cut off, or is not a PyTorch checkpoint. Download or copy it again.")
    try:
        _check_archive(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)  # reads the pickle without running it
        if dangerous := sorted(filter(_is_dangerous, names)):
            asked = some([brief(name) for name in dangerous])
            raise UserError(f"{path} is refused, and none of it was run: it asks for {asked}, which no weights need.")
        stand_ins: list[Any] = [Inert, *((_stand_in(name), name) for name in names)]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except UserError:
        raise
    except Exception as error:  # a damaged archive or pickle can raise nearly any type
        raise UserError(
            f"{path} is refused: it is damaged, or holds more than weights ({type(error).__name__}). "
            "Download or copy it again."
        ) from None


def _check_archive(path: Path) -> None:
    """Refuse what would exhaust the memory or the time before anything could be checked."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > limits.CHECKPOINT_BYTES:
            raise UserError(f"{path} unpacks to more than the limit of {limits.CHECKPOINT_BYTES:,} bytes.")
        for member in members:
            if member.filename.endswith("/constants.pkl"):
                raise UserError(f"{path} is a TorchScript export, which is code. Use the checkpoint that it came from.")
            if member.filename.lower().endswith("/data.pkl"):
                if member.file_size > limits.PICKLE_BYTES:
                    raise UserError(f"{path} holds a pickle past the limit of {limits.PICKLE_BYTES:,} bytes.")
                _check_pickle(archive.read(member), path)


class _Extent(NamedTuple):
    """Of a value, counting only through tuples."""

    values: int = 1
    depth: int = 0


def _check_pickle(content: bytes, path: Path) -> None:
    """Follow the pickle's stack, and build nothing. Hashing a tuple that is nested without bound never ends."""
    frames: list[list[_Extent]] = [[]]  # each MARK opens one
    memo: dict[Any, _Extent] = {}
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "GLOBAL" and str(argument).endswith(" bytearray"):  # PyTorch would fill any size of one
            raise UserError(f"{path} is refused: it asks for a bytearray, which no weights need.")
        if opcode.name == "MARK":
            frames.append([])
        elif opcode.name.endswith("PUT"):
            memo[argument] = frames[-1][-1]
        elif opcode.name.endswith("GET"):
            frames[-1].append(memo[argument])
        else:
            operands = _pop_operands(frames, opcode.stack_before)
            extent = _tuple_extent(operands, path) if opcode.name.startswith("TUPLE") else _Extent()
            frames[-1] += [extent] * len(opcode.stack_after)


def _pop_operands(frames: list[list[_Extent]], kinds: Sequence[object]) -> list[_Extent]:
    if pickletools.markobject not in kinds:
        return [frames[-1].pop() for _ in kinds]
    marked = frames.pop()
    return marked + [frames[-1].pop() for _ in range(kinds.index(pickletools.markobject))]


def _tuple_extent(items: list[_Extent], path: Path) -> _Extent:
    values = 1 + sum(item.values for item in items)
    depth = 1 + max((item.depth for item in items), default=0)
    if values > limits.YAML_VALUES or depth > limits.YAML_DEPTH:
        limit = f"{limits.YAML_VALUES:,} values and {limits.YAML_DEPTH} levels"
        raise UserError(f"{path} holds a tuple that is past the limit of {limit}.")
    return _Extent(values=values, depth=depth)


def _is_dangerous(name: str) -> bool:
    package = name.partition(".")[0]
    return package in sys.stdlib_module_names and package not in _HARMLESS_MODULES and name not in _HARMLESS_NAMES


def _stand_in(name: str) -> Any:
    module, _, bare_name = name.rpartition(".")
    return _REPLACEMENTS.get(name) or type(bare_name, (Inert,), {"__module__": module})
