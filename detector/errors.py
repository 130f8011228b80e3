"""The errors that a user can fix, and the wording they share."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches


class UserError(Exception):
    """A mistake in the input. The command line prints its message alone and exits with status 2."""


class RunError(Exception):
    """Valid work that could not be finished, such as a run out of memory. Exit status 1, with no traceback."""


def brief(value: object) -> str:
    """Quote a user's value, cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:80]}..."


def first_line(error: BaseException) -> str:
    """A library's error, to quote in a message. Some have pages of text, and some have none."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def some(items: Sequence[object], limit: int = 3) -> str:
    """List the first few items and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def misspelt(name: str, choices: Iterable[str]) -> str | None:
    """The choice that is one slip of the fingers away, or two in a long name. Mere likeness suggests wrong ones."""
    typed = name[:100].lower()
    by_lower_case = {choice.lower(): choice for choice in choices}
    for choice in get_close_matches(typed, by_lower_case):
        length = max(len(typed), len(choice))
        shared = sum(block.size for block in SequenceMatcher(None, typed, choice).get_matching_blocks())
        if length - shared <= (1 if length < 8 else 2):
            return by_lower_case[choice]
    return None


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Say that a name is not valid, and which ones are."""
    valid = list(choices)
    meant = misspelt(str(name), valid)
    guess = f" Did you mean '{meant}'?" if meant else ""
    return f"unknown {what} {brief(name)}.{guess} Choose from: {some(valid, 24) or 'nothing'}."


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(f"{what} needs the `{extra}` extra. Install it with `pip install '.[{extra}]'` in the checkout.")
