"""A result's view is a list of tables and lines. It is written once, and shown in a terminal or in a notebook."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from detector.runtime.console import printable


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    is_text: bool = False  # or else all but the first column hold figures, which align to the right


View = list[Table | str]
F = TypeVar("F", bound=Callable[[Any], View])

_VIEWS: dict[str, Callable[[Any], View]] = {}  # by the record's class name, as importing some records takes seconds


def shows(record: str) -> Callable[[F], F]:
    """Decorate the function that makes the view of a record. They are in `commands/views`."""

    def register(make_view: F) -> F:
        _VIEWS[record] = make_view
        return make_view

    return register


def view_of(record: object) -> View:
    return _VIEWS[type(record).__name__](record)


class Displayed:
    """The base of a record that a notebook shows as its command prints it."""

    def _repr_html_(self) -> str | None:
        """None makes the notebook use `repr`."""
        return _as_html(view_of(self)) if type(self).__name__ in _VIEWS else None


def print_view(view: View, console: Console) -> None:
    for number, part in enumerate(view):
        if number and (isinstance(part, Table) or isinstance(view[number - 1], Table)):
            console.print()
        if isinstance(part, Table):
            console.print(_as_rich(part))
        else:
            console.print(printable(part), soft_wrap=True)  # a path or a command stays on one line


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else printable(str(cell))


def _as_rich(table: Table) -> rich.table.Table:
    laid_out = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, header in enumerate(table.headers):
        has_figures = number > 0 and not table.is_text
        laid_out.add_column(Text(_text(header)), justify="right" if has_figures else "left", overflow="fold")
    for row in table.rows:
        laid_out.add_row(*(Text(_text(cell)) for cell in row))
    return laid_out


def _as_html(view: View) -> str:
    parts = []
    for part in view:
        if isinstance(part, Table):
            header = _html_row("th", part.headers)
            rows = "".join(_html_row("td", row) for row in part.rows)
            parts.append(f"<table><thead>{header}</thead><tbody>{rows}</tbody></table>")
        else:
            parts.append(f'<div style="white-space: pre-wrap">{html.escape(printable(part))}</div>')
    # Without these classes, a notebook typesets whatever stands between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, cells: Iterable[object]) -> str:
    content = "".join(f"<{tag}>{html.escape(_text(cell))}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"
