"""Forked processes that hand arrays back without /dev/shm, of which Docker gives 64 MB.

torch's DataLoader passes every tensor through a file there. An anonymous mapping counts only as ordinary memory. The
standard process pool sends arrays through a pipe, which costs the training process ten times as much a batch.
"""

import mmap
import multiprocessing
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np

from detector.errors import RunError

# Only the pages that are written take memory. What does not fit goes through the pipe, which is slower.
MAILBOX_BYTES = 2**28


def can_fork() -> bool:
    """macOS has fork, but its system libraries do not survive it. A program that asked for spawn is not forked."""
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"


class Worker:
    """Calls `work` in its own process, for one caller at a time."""

    def __init__(self, work: Callable[[Any], Any], earlier: list["Worker"]) -> None:
        self.mailbox = np.frombuffer(mmap.mmap(-1, MAILBOX_BYTES), np.uint8)
        self.pipe, far_end = multiprocessing.Pipe()
        inherited = [worker.pipe for worker in (*earlier, self)]
        self.process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(work, far_end, self.mailbox, inherited), daemon=True
        )
        self.process.start()
        far_end.close()

    def __call__(self, request: object) -> Any:
        try:
            self.pipe.send(request)
            pickled, spans = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise RunError(
                "A loader worker was killed, most likely for want of memory. Lower --workers or --cache."
            ) from None
        reply = pickle.loads(pickled, buffers=[self.mailbox[span].copy().data for span in spans])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


@contextmanager
def forked_workers(work: Callable[[Any], Any], count: int) -> Iterator[list[Worker]]:
    workers: list[Worker] = []
    try:
        for _ in range(count):
            workers.append(Worker(work, workers))
        yield workers
    finally:
        for worker in workers:
            worker.stop()


def _serve(work: Callable[[Any], Any], pipe: Connection, mailbox: np.ndarray, inherited: list[Connection]) -> None:
    for parents_end in inherited:  # so that the pipe closes, and this process ends, if the parent is killed
        parents_end.close()
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    with suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            try:
                reply = work(request)
            except Exception as error:
                error.add_note(f"In a loader worker:\n{traceback.format_exc()}")
                reply = error
            pipe.send(_post(reply, mailbox))


def _post(reply: object, mailbox: np.ndarray) -> tuple[bytes, list[slice]]:
    """Pickle a reply, but for its arrays' bytes, which go to the returned spans of the mailbox."""
    spans: list[slice] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        content = np.frombuffer(buffer.raw(), np.uint8)
        start = spans[-1].stop if spans else 0
        if start + len(content) > len(mailbox):
            return True
        spans.append(slice(start, start + len(content)))
        mailbox[spans[-1]] = content
        return False

    return pickle.dumps(reply, protocol=5, buffer_callback=stays_in_pickle), spans
