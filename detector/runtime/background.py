"""Overlap reading and writing with the network. Decoders, encoders and engines all release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
_END: Any = object()


@contextmanager
def read_ahead(items: Iterator[T], count: int) -> Iterator[Iterator[T]]:
    """The same items and errors in the same order, made in another thread up to `count` early."""
    if not count:
        yield items
        return
    pool = ThreadPoolExecutor(1, "reader")

    def in_order() -> Iterator[T]:
        pending = deque(pool.submit(next, items, _END) for _ in range(count))
        while (item := pending.popleft().result()) is not _END:
            pending.append(pool.submit(next, items, _END))
            yield item
            del item

    try:
        yield in_order()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Yields `submit(work, *arguments)`. Work runs in order, one call behind, and the next call raises its error."""
    pending: list[Future[None]] = []

    def submit(work: Callable[..., None], *arguments: Any) -> None:
        if pending:
            pending.pop().result()
        pending.append(pool.submit(work, *arguments))

    with ThreadPoolExecutor(1, "writer") as pool:
        yield submit
        if pending:
            pending.pop().result()
