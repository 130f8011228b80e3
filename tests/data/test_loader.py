"""Workers change only the time that batches take, and need neither /dev/shm nor a main guard."""

import multiprocessing
import shutil
import subprocess
import sys
from collections import Counter
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest

from detector import RunError, UserError
from detector.config.recipe import Augmentation
from detector.data import records
from detector.data.dataset import open_dataset
from detector.data.sampling import loader, workers
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.loader import Request, load_batches
from tests.support import MINI, QUICK, run

EVERYTHING = Augmentation(mosaic=0.7, zoom=0.5, shift=0.2, hue=0.02, saturation=0.3, brightness=0.3, flip=0.5)
REQUESTS = [Request(epoch, range(first, first + 4), 64, EVERYTHING) for epoch in range(6) for first in (0, 4, 8)]
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")


def stream(data, count, budget=2**24, requests=REQUESTS):
    split = open_dataset(data).splits["train"]
    return load_batches(Sampler(split, ImageCache(split.images, 64, budget), 0), requests, count, pin=False)


def content(batches):
    return [[np.asarray(part).tobytes() for part in (*batch[:4], *batch.placements)] for batch in list(batches)]


@pytest.fixture(params=[pytest.param(True, marks=forks), False], ids=["processes", "threads"])
def either_kind(request, monkeypatch):
    monkeypatch.setattr(loader, "can_fork", lambda: request.param)


@pytest.mark.parametrize(("budget", "mailbox"), [(2**24, 2**24), (30_000, 1000)])
def test_batches_are_the_same_for_any_workers(few, either_kind, monkeypatch, budget, mailbox):
    monkeypatch.setattr(workers, "MAILBOX_BYTES", mailbox)
    assert content(stream(few, 3, budget)) == content(stream(few, 0))
    assert not multiprocessing.active_children()


def test_workers_share_one_cache(few, either_kind, monkeypatch):
    read = records.read_picture

    def noted(path, *options):
        with open("decoded", "a") as file:
            print(path, file=file)
        return read(path, *options)

    monkeypatch.setattr(records, "read_picture", noted)
    list(stream(few, 4, budget=12 * 64 * 64 * 3))
    decoded = Counter(Path("decoded").read_text().splitlines())
    assert len(decoded) == 12 and decoded.total() < 4 * 12


def test_an_image_that_goes_missing_is_a_user_error(data, either_kind):
    batches = stream(data, 2)
    (data / "train/0003.png").unlink()
    with pytest.raises(UserError, match=r"0003\.png"):
        list(batches)


@forks
def test_a_killed_worker_is_an_error_and_no_hang(few):
    batches = stream(few, 2, requests=repeat(REQUESTS[0]))
    next(batches)
    multiprocessing.active_children()[0].kill()
    with pytest.raises(RunError, match="--workers"):
        for _ in batches:
            pass


@forks
def test_large_batches_pass_a_small_dev_shm(few):
    private = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this machine gives no private /dev/shm")
    script = f"""from tests.data.test_loader import *
assert len(list(stream({str(few)!r}, 4, requests=[request._replace(side=640) for request in REQUESTS]))) == 18"""
    run([*private, sys.executable, "-c", script])


def test_a_script_with_no_main_guard_trains_the_same_under_spawn(few):
    settings = {key: str(value) for key, value in (QUICK | {"model": MINI}).items()} | {"data": str(few), "workers": 2}
    Path("script.py").write_text(f"""import multiprocessing
import detector
detector.train(out="fork", **{settings})
multiprocessing.set_start_method("spawn", force=True)
detector.train(out="spawn", **{settings})""")
    run([sys.executable, "script.py"])
    assert Path("fork/last.safetensors").read_bytes() == Path("spawn/last.safetensors").read_bytes()
