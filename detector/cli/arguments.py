"""Make flags from the settings' fields. Values stay text here; the settings' own types then check them."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from detector import __version__
from detector.cli import ultralytics_arguments
from detector.cli.commands import COMMANDS
from detector.config.recipe import Augmentation, Losses, Optimization, Schedule
from detector.config.schema import flag_of, setting_of
from detector.config.settings import Hardware
from detector.errors import UserError, unknown

_FIRST = (
    "study",
    "data",
    "budget",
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
    if ultralytics_arguments.is_theirs(arguments):
        raise _with_equivalent(arguments)
    if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise UserError(unknown("command", arguments[0], COMMANDS))
    namespace, strangers = _make_parser().parse_known_args(arguments)
    given = vars(namespace)
    name = given.pop("command")
    as_json = given.pop("json")
    fields = COMMANDS[name].settings.model_fields
    if strangers and ultralytics_arguments.is_theirs(strangers[:1]):
        raise _with_equivalent(arguments)
    if strangers:
        flag = strangers[0].partition("=")[0]
        if advice := ultralytics_arguments.advice_on_flag(setting_of(flag), fields):
            raise UserError(f"{flag} is a setting of Ultralytics: {advice}.")
        raise UserError(unknown("argument", "URL" if "://" in flag else flag, [*map(flag_of, fields), "--json"]))
    for key, field in fields.items():
        if field.is_required() and key not in given and "config" not in given:
            raise UserError(f"{flag_of(key)} is required: {field.description}.")
    return name, given, as_json


def _with_equivalent(arguments: Sequence[str]) -> UserError:
    settings = {name: command.settings.model_fields for name, command in COMMANDS.items()}
    return UserError(ultralytics_arguments.equivalent(arguments, settings))


def _make_parser() -> _Parser:
    parser = _Parser(prog="detector", description="Train, ablate and export a YOLO-style detector.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        about = command.settings.__doc__
        subparser = commands.add_parser(
            name, help=about, description=about, usage="%(prog)s [options]", allow_abbrev=False
        )
        for title, keys in _by_topic(command.settings).items():
            group = subparser.add_argument_group(title)
            for key in keys:
                options = _options(command.settings.model_fields[key])
                group.add_argument(flag_of(key), default=argparse.SUPPRESS, **options)
        subparser.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    return parser


def _by_topic(settings: type[BaseModel]) -> dict[str, list[str]]:
    """The few flags that matter first, then the rest of the command's own, then the recipe's."""
    titles = {
        key: topic.__name__.lower() for topic in _TOPICS if issubclass(settings, topic) for key in topic.model_fields
    }
    groups = {"main options": [key for key in _FIRST if key in settings.model_fields], "more options": []}
    for key in settings.model_fields:
        if key not in _FIRST:
            groups.setdefault(titles.get(key, "more options"), []).append(key)
    return groups


def _options(field: FieldInfo) -> dict[str, Any]:
    text = field.description or ""
    kind = str(field.annotation)
    if not field.is_required() and field.default not in (None, (), {}):
        text += f" (default: {str(field.default).lower()})"
    if "bool" in kind:
        return {"help": text, "nargs": "?", "const": True, "metavar": "true|false"}
    if "Sequence" in kind:
        return {"help": text, "nargs": "+", "action": "extend"}
    return {"help": text, "nargs": "+"} if "tuple" in kind else {"help": text}
