"""Messages and progress, on standard error. Markup is off, so that users' text stays text."""

import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from detector.errors import RunError, UserError

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_log = logging.getLogger("detector")


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def conf_text(conf: float) -> str:
    """Rounded down, so that the detection at this score is kept when the text is given as `--conf`."""
    return str(math.floor(1000 * conf) / 1000)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = printable(record.getMessage())
        stderr.print(f"Warning: {text}" if warning else text, style="yellow" if warning else None)


class _ToRoot(_Handler):
    """Prints progress, and leaves warnings to the handlers that the program has."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            super().emit(record)
        else:
            logging.getLogger().handle(record)


@contextmanager
def showing_messages(level: int, kind: type[logging.Handler] = _Handler) -> Iterator[None]:
    handler = kind()
    earlier_level = _log.level
    propagated = _log.propagate
    _log.addHandler(handler)
    _log.setLevel(level)
    _log.propagate = False
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(earlier_level)
        _log.propagate = propagated


def showing_messages_by_default() -> AbstractContextManager[None]:
    """For long work in Python. A program that has chosen a level, for this logger or for all, is left alone."""
    root = logging.getLogger()
    if _log.handlers or _log.level or root.level != logging.WARNING:
        return nullcontext()
    return showing_messages(logging.INFO, _ToRoot if root.handlers else _Handler)  # notebooks add handlers unasked


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For work that repeats, such as a study's runs on one data set."""
    shown: set[str] = set()
    handlers = list(_log.handlers)

    def is_new(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        repeated = record.levelno >= logging.WARNING and text in shown
        shown.add(text)
        return not repeated

    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Begin our messages and errors with what they are about, for work on one of several things."""
    make_record = logging.getLogRecordFactory()

    def named(text: str) -> str:
        is_named = re.search(rf"(?<![\w/.-]){re.escape(subject)}(?![\w/-])", text)
        return text if is_named else f"{subject}: {text}"

    def make_named_record(*args: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*args, **keywords)
        if record.name.startswith(f"{_log.name}."):
            record.msg = named(record.getMessage())
            record.args = ()
        return record

    logging.setLogRecordFactory(make_named_record)
    try:
        yield
    except (UserError, RunError) as error:
        error.args = (named(str(error)),)
        raise
    finally:
        logging.setLogRecordFactory(make_record)


@contextmanager
def _hiding(level: int) -> Iterator[None]:
    """Log nothing up to that level. What an outer block or the user's program has turned off stays off."""
    earlier = logging.root.manager.disable
    logging.disable(max(level, earlier))
    try:
        yield
    finally:
        logging.disable(earlier)


def holding_back_information() -> AbstractContextManager[None]:
    """Show only warnings, for work that would repeat what has been said."""
    return _hiding(logging.INFO)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the warnings and advice of libraries, which a user can do nothing about. torch.export prints graphs too."""
    with _hiding(logging.CRITICAL), warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        yield


@contextmanager
def progress_bar(title: str, total: float | None, done: float = 0, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, title=None)`. The bar appears only on a terminal or in a notebook."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = not (shown and (stderr.is_terminal or stderr.is_jupyter))
    with Progress(*columns, console=stderr, transient=True, disable=hidden, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, completed=int(done))
        yield lambda amount=1, title=None: progress.update(task, advance=amount, description=title)
