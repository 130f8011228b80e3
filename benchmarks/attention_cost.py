"""What the default network's attention adds to a training step and to the ONNX file's latency, on one thread.

    python benchmarks/attention_cost.py --data safety

The networks with and without attention are timed in turn. Each figure is from the lower quartile of the rounds.
"""

import argparse
import logging
from functools import partial

import torch
from measure import SHARED, markdown_table

from detector.config.settings import TrainSettings
from detector.deploy.latency import time_files
from detector.deploy.network_file import network_file
from detector.runtime.timing import Timing, time_in_turn
from detector.training.batches import stream_batches
from detector.training.prepare import ALONE, prepare
from detector.training.step import Step

NO_ATTENTION = {"p3": None, "p4": None, "p5": None, "out5": None}


def added(timings: list[Timing]) -> str:
    plain, default = timings
    return f"{default.high / plain.high - 1:.1%}"


def row(imgsz: int, args: argparse.Namespace) -> list[str]:
    shared = {"data": str(SHARED / args.data), "model": "pretrained", "imgsz": imgsz, "epochs": args.epochs}
    setups = [prepare(TrainSettings(**shared, attention=attention)) for attention in (NO_ATTENTION, {})]
    steps = [
        Step(setup.objective(ALONE), setup.record.recipe, setup.progress.lr_scales, ALONE, setup.settings)
        for setup in setups
    ]
    batch = next(stream_batches(setups[0], ALONE))
    step_timings = time_in_turn([partial(step, [batch], 0) for step in steps], rounds=40, is_one_thread=True)

    # The steps have opened the gates, so the exporter cannot fold the attention away.
    card = setups[0].card
    files = [network_file(step.ema.model().eval(), card, card.imgsz) for step in steps]
    file_timings = time_files(files, None, rounds=300, threads=1)
    return [f"{imgsz} px, batch {setups[0].record.recipe.batch}", added(step_timings), added(file_timings)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="safety", help="a data set's name or path")
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 512, 640])
    parser.add_argument("--epochs", type=int, help="of the plan, which sets the batch and the frozen layers")
    args = parser.parse_args()

    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    print(
        markdown_table(["Input", "Added to a step", "Added to the latency"], [row(size, args) for size in args.sizes])
    )


if __name__ == "__main__":
    main()
