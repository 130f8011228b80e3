"""The attention, blocks and losses that a user registered.

Such code can keep state anywhere: in globals, on classes, in other modules. Only a new process is sure to start without
it, so a study that has any gives each run a process of its own. That process runs the plugins again. Parts that the
calling program registered have no file to run, so it gets copies of them, taken before the study first used them.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from detector.config.settings import Settings, as_list
from detector.errors import UserError
from detector.loss.iou import BOX_LOSSES
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from detector.runtime.plugins import is_built_in, neighbours_of
from detector.training.setup import Setup

_TABLES: dict[str, dict[str, Any]] = {"attention": KINDS, "block": BLOCKS, "box loss": BOX_LOSSES}
_LIBRARIES = "abc", "builtins", "timm", "torch", "torchvision", "typing"


def plugin_files(settings: Settings) -> dict[str, Path]:
    """By the name of the module that each one runs as."""
    return {Path(path).stem: Path(path).expanduser().resolve() for path in as_list(settings.plugin)}


def used_parts(setup: Setup) -> set[Any]:
    """The classes and functions of a run's network and box loss that are neither ours nor a library's."""
    box_loss = BOX_LOSSES[setup.record.recipe.box_loss]
    parts = set(getattr(box_loss, "__mro__", [box_loss]))
    for layer in setup.model.modules():
        parts.update(type(layer).__mro__)
    return {part for part in parts if not is_built_in(part) and part.__module__.partition(".")[0] not in _LIBRARIES}


class ProgramParts:
    """A copy of the parts that no `--plugin` registered, with their state as it is now."""

    def __init__(self, settings: Settings) -> None:
        plugins = plugin_files(settings)
        neighbours = {file for plugin in plugins.values() for file in neighbours_of(plugin)}
        parts = {}
        for what, table in _TABLES.items():
            for name, part in table.items():
                if not (is_built_in(part) or part.__module__ in plugins or file_of(part) in neighbours):
                    parts[what, name] = part
        self._refusal = None
        try:
            self._pickled = cloudpickle.dumps(parts)
        except Exception as error:  # whatever the parts refer to; it matters only if a process needs them
            names = ", ".join(f"the {what} '{name}'" for what, name in parts)
            self._refusal = (
                f"Each run needs its own copy of {names}, which cannot be made ({error}). "
                "Move that code into a file, and pass the file as `plugin`."
            )

    def check(self) -> None:
        if self._refusal:
            raise UserError(self._refusal)

    def register(self) -> None:
        """In a run's own process."""
        for (what, name), part in pickle.loads(self._pickled).items():
            _TABLES[what][name] = part


def file_of(part: Any) -> Path:
    return Path(getattr(sys.modules.get(part.__module__), "__file__", None) or "")
