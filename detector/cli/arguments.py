"""Make flags from the settings' fields. Values stay text here; the settings' own types then check them."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from detector import __version__
from detector.cli.commands import COMMANDS
from detector.config.recipe import Augmentation, Losses, Optimization, Schedule
from detector.config.settings import Hardware
from detector.errors import UserError, unknown

_FIRST = (
    "study",
    "data",
    "weights",
    "teacher",
    "source",
    "model",
    "scale",
    "attention",
    "out",
    "epochs",
    "imgsz",
    "batch",
)
_TOPICS = (Schedule, Optimization, Losses, Augmentation, Hardware)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(arguments: Sequence[str]) -> tuple[str, dict[str, Any], bool]:
    """The command's name, the settings that were given, and whether `--json` was."""
    parser = _Parser(prog="detector", description="Train, ablate and export a YOLO-style detector.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        about = command.settings.__doc__
        own = commands.add_parser(name, help=about, description=about, usage="%(prog)s [options]", allow_abbrev=False)
        for title, keys in _by_topic(command.settings).items():
            group, fields = own.add_argument_group(title), command.settings.model_fields
            for key in keys:
                group.add_argument(_flag(key), default=argparse.SUPPRESS, **_options(fields[key]))
        own.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise UserError(unknown("command", arguments[0], COMMANDS))
    namespace, strangers = parser.parse_known_args(arguments)
    given = vars(namespace)
    name, as_json = given.pop("command"), given.pop("json")
    fields = COMMANDS[name].settings.model_fields
    if strangers:
        key, equals, value = strangers[0].partition("=")
        if equals and key in fields:
            raise UserError(f"Write `{_flag(key)} {value}`, not `{strangers[0]}`.")
        raise UserError(unknown("argument", key, [*map(_flag, fields), "--json"]))
    for key, field in fields.items():
        if field.is_required() and key not in given and "config" not in given:
            raise UserError(f"{_flag(key)} is required: {field.description}.")
    return name, given, as_json


def _by_topic(settings: type[BaseModel]) -> dict[str, list[str]]:
    """The few flags that matter first, then the rest of the command's own, then the recipe's."""
    topics = {topic.__name__.lower(): topic.model_fields for topic in _TOPICS if issubclass(settings, topic)}
    groups = {"main options": [key for key in _FIRST if key in settings.model_fields], "more options": []}
    for key in (key for key in settings.model_fields if key not in _FIRST):
        groups.setdefault(next((title for title in topics if key in topics[title]), "more options"), []).append(key)
    return groups


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _options(field: FieldInfo) -> dict[str, Any]:
    text, kind = field.description or "", str(field.annotation)
    if not field.is_required() and field.default not in (None, (), {}):
        text += f" (default: {str(field.default).lower()})"
    if "bool" in kind:
        return {"help": text, "nargs": "?", "const": True, "metavar": "true|false"}
    if "Sequence" in kind:
        return {"help": text, "nargs": "+", "action": "extend"}
    return {"help": text, "nargs": "+"} if "tuple" in kind else {"help": text}
