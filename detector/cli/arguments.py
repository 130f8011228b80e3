"""Read a command line, and say what to type in place of an argument that the command does not take."""

from collections.abc import Sequence
from typing import Any

from detector.cli import ultralytics_arguments
from detector.cli.commands import COMMANDS
from detector.cli.other_flags import advice_on, is_listed
from detector.cli.parser import make_parser
from detector.config.schema import flag_of, setting_of
from detector.errors import UserError, brief, misspelt, unknown


def parse_arguments(arguments: Sequence[str]) -> tuple[str, dict[str, Any], bool]:
    """The command's name, the settings that were given, and whether `--json` was."""
    if ultralytics_arguments.is_theirs(arguments):
        raise UserError(ultralytics_arguments.equivalent(arguments))
    if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise UserError(unknown("command", arguments[0], COMMANDS))
    namespace, unread = make_parser(all_flags="--help-all" in arguments).parse_known_args(arguments)
    given = vars(namespace)
    name = given.pop("command")
    as_json = given.pop("json")
    if unread:
        raise UserError(_not_taken(unread[0], name, arguments))
    if ultralytics_arguments.has_pair_among_paths(given):
        raise UserError(ultralytics_arguments.equivalent(arguments))
    for key, field in COMMANDS[name].settings.model_fields.items():
        if field.is_required() and key not in given and "config" not in given:
            raise UserError(f"{flag_of(key)} is required: {field.description}.")
    return name, given, as_json


def _not_taken(argument: str, command: str, arguments: Sequence[str]) -> str:
    if ultralytics_arguments.is_pair(argument):
        return ultralytics_arguments.equivalent(arguments)
    if argument.startswith("-"):
        return _unknown_flag(ultralytics_arguments.without_secrets(argument.partition("=")[0]), command)
    value = brief(ultralytics_arguments.without_secrets(argument))
    before = arguments[: len(arguments) - 1 - list(reversed(arguments)).index(argument)]
    if flags := [word.partition("=")[0] for word in before if word.startswith("--")]:
        return f"{value} is one value too many for {flags[-1]}."
    return f"{value} needs a flag before it, as in `detector {command} {COMMANDS[command].example}`."


def _unknown_flag(flag: str, command: str) -> str:
    """A flag that means something elsewhere is no misspelling, however like one of this command's it looks."""
    key = setting_of(flag.lstrip("-"))
    opening = f"`detector {command}` has no flag {brief(flag)}."
    all_flags = f"`detector {command} --help-all` lists its flags."
    keys = [*COMMANDS[command].settings.model_fields, "json", "help", "help_all"]
    if key not in keys:
        if advice := advice_on(key, command):
            return f"{opening} {advice[0].upper()}{advice[1:]}."
        if others := [name for name, other in COMMANDS.items() if key in other.settings.model_fields]:
            return f"{opening} It is a flag of {', '.join(others)}. {all_flags}"
        if is_listed(key):
            return f"{opening} {all_flags}"
    meant = misspelt(key, keys)
    return f"{opening} Did you mean '{flag_of(meant)}'?" if meant else f"{opening} {all_flags}"
