"""The errors that a user can fix, and the wording they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the input. The command line prints its message alone and exits with status 2."""


class RunError(Exception):
    """Valid work that could not be finished, such as a run out of memory. Exit status 1, with no traceback."""


def brief(value: object, limit: int = 80) -> str:
    """Quote a user's value, cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def some(items: Sequence[object], limit: int = 3) -> str:
    """List the first few items and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Say that a name is not valid, with the nearest one that is."""
    valid = list(choices)
    nearest = get_close_matches(str(name)[:100], valid, n=1, cutoff=0.4)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"unknown {what} {brief(name)}.{guess} Choose from: {some(valid, 24) or 'nothing'}."


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(f"{what} needs the `{extra}` extra. Install it with `pip install '.[{extra}]'` in the checkout.")
