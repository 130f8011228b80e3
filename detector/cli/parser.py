"""Make flags and their help from the settings' fields. Values stay text here; the settings' own types check them."""

import argparse
import functools
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from detector import __version__
from detector.cli.commands import COMMANDS
from detector.config.recipe import Augmentation, Losses, Optimization, Schedule
from detector.config.schema import flag_of, setting_of
from detector.config.settings import Hardware, description_of
from detector.errors import UserError

_TOPICS = (Schedule, Optimization, Losses, Augmentation, Hardware)
_MAIN = "main flags"
_FIRST_STEPS = "example:\n  detector train --data demo\n\n`detector COMMAND --help` shows a command's flags."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


class _StoreOnce(argparse.Action):
    """argparse's own action keeps the last of a repeated flag's values, and drops the others."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, values) != values:
            raise UserError(f"{flag} is given more than once, with different values. Keep one.")
        setattr(namespace, self.dest, values)


def make_parser(all_flags: bool) -> argparse.ArgumentParser:
    """`all_flags` is whether the help shows every flag, or only the main ones."""
    layout = functools.partial(argparse.RawDescriptionHelpFormatter, max_help_position=24)
    parser = _Parser(
        prog="detector",
        description="Train, ablate and export a YOLO-style detector.",
        epilog=_FIRST_STEPS,
        formatter_class=layout,
    )
    parser.add_argument("--help-all", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        about = command.settings.__doc__
        subparser = commands.add_parser(
            name,
            help=about,
            description=f"{about}\n\nexample:\n  detector {name} {command.example}",
            usage="%(prog)s [flags]",
            formatter_class=layout,
            allow_abbrev=False,
            add_help=False,
        )
        for title, keys in _by_topic(command.settings, command.main_flags).items():
            group = subparser.add_argument_group(title)
            for key in keys:
                field = command.settings.model_fields[key]
                text = description_of(field).replace("%", "%%") if all_flags or title == _MAIN else argparse.SUPPRESS
                group.add_argument(flag_of(key), default=argparse.SUPPRESS, help=text, **_how_to_read(field))
        output = subparser.add_argument_group("output and help")
        output.add_argument("--json", action="store_true", help="print only JSON on standard output")
        output.add_argument("-h", "--help", action="help", help="show the main flags")
        output.add_argument("--help-all", action="help", help="show every flag")
    return parser


def _by_topic(settings: type[BaseModel], main_flags: str) -> dict[str, list[str]]:
    """The main flags, then the rest of the command's own, then the recipe's."""
    topics = [topic for topic in _TOPICS if issubclass(settings, topic)]
    titles = {key: topic.__name__.lower() for topic in topics for key in topic.model_fields}
    main = [setting_of(flag) for flag in main_flags.split()]
    groups = {_MAIN: main, "more flags": []}
    for key in settings.model_fields:
        if key not in main:
            groups.setdefault(titles.get(key, "more flags"), []).append(key)
    return groups


def _how_to_read(field: FieldInfo) -> dict[str, Any]:
    kind = str(field.annotation)
    if "bool" in kind:
        return {"action": _StoreOnce, "nargs": "?", "const": "true", "metavar": "true|false"}
    if "Sequence" in kind:
        return {"action": "extend", "nargs": "+"}
    if "tuple" in kind:
        return {"action": _StoreOnce, "nargs": "+", "metavar": "N"}
    is_text = "str" in kind or "Literal" in kind
    return {"action": _StoreOnce, "metavar": None if is_text else "N"}
