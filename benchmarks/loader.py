"""What one loader worker spends on an image: from the cache to a batch of 640 px mosaics, beside Ultralytics."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import cv2
import peer
import torch
from measure import SHARED, report

from detector.config.recipe import Augmentation
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.loader import Request, make_batch
from detector.data.splitting.hold_out import open_for_training

BATCH, SIDE = 16, 640
MakeBatch = Callable[[range], object]


def our_batches(data: Path) -> tuple[MakeBatch, int]:
    split = open_for_training(str(data)).splits["train"]
    sampler = Sampler(split, ImageCache(split.images, SIDE, 2**31), seed=0)
    return lambda indices: make_batch(sampler, Request(0, indices, SIDE, Augmentation())), len(split)


def their_batches(data: Path, folder: Path) -> MakeBatch:
    """Ultralytics is imported here, where stdout is redirected, as its logger keeps the one that it first finds."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    peer.convert(data, folder)
    splits = check_det_dataset(str(folder / "data.yaml"))
    dataset = build_yolo_dataset(get_cfg(overrides={"imgsz": SIDE, "cache": "ram"}), splits["train"], BATCH, splits)
    return lambda indices: dataset.collate_fn([dataset[index] for index in indices])


def ms_an_image(make: MakeBatch, images: int) -> float:
    batches = [range(first, first + BATCH) for first in range(0, images - BATCH + 1, BATCH)]
    started = time.perf_counter()
    for indices in batches:
        make(indices)
    return 1000 * (time.perf_counter() - started) / (len(batches) * BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED / "aquarium", help="a data set in Roboflow's layout")
    data = parser.parse_args().data
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        ours, images = our_batches(data)
        theirs = their_batches(data, Path(folder))
        rounds = [(ms_an_image(theirs, images), ms_an_image(ours, images)) for _ in range(4)]
    rounds = rounds[1:]  # the first fills the caches
    report({"ms_an_image": rounds, "speed": median(their_ms / our_ms for their_ms, our_ms in rounds)})


if __name__ == "__main__":
    main()
