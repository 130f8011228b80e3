"""Two checks that are too slow for the tests, on the demo data with a narrow model.

`kills` stops a run with SIGKILL at 20 random moments and compares its end with an unbroken run's.
`ranks` compares the AP of two processes under torchrun with that of one, at the same total batch.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from measure import ENVIRONMENT, HERE, OURS, flags, measure, report

COMMON = flags(data="demo", model=HERE.parent / "tests/tiny.yaml", device="cpu", export=False)


def kills(folder: Path) -> dict[str, Any]:
    train = [*OURS, "train", *COMMON, *flags(imgsz=64, batch=128, epochs=30, val_every=10), "--resume", "--out"]
    whole = measure([*train, folder / "whole"], folder / "log")
    moments, done, metrics = random.Random(0), [], folder / "broken/metrics.jsonl"

    def epochs_done() -> int:
        return len(metrics.read_text().splitlines()) if metrics.exists() else 0

    for kill in range(20):
        with subprocess.Popen([*train, folder / "broken"], stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as child:
            # Each kill waits for its share of the run. Every other one aims at the writing that ends an epoch.
            saving = kill % 2
            cues = "Epoch" if saving else ("Epoch", "Training on", "Resuming")
            next(line for line in child.stderr or () if line.startswith(cues) and epochs_done() >= kill * 1.4)
            time.sleep(moments.uniform(0, 0.1 if saving else whole.seconds / 20))
            child.kill()
        if child.returncode >= 0:
            sys.exit("The run ended before it could be killed.")
        done.append(epochs_done())
    measure([*train, folder / "broken"], folder / "log")
    names = ("last.safetensors", "best.safetensors")
    same = all((folder / "whole" / name).read_bytes() == (folder / "broken" / name).read_bytes() for name in names)
    return {"epochs_done_at_each_kill": done, "bit_for_bit": same}


def ranks(folder: Path) -> dict[str, Any]:
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    torchrun = [sys.executable, *launch.split(), "--local-addr", "127.0.0.1", HERE.parent / "train.py"]
    results = {}
    for name, start in (("one", [*OURS, "train"]), ("two", torchrun)):
        train = [*start, *COMMON, *flags(imgsz=96, batch=16, epochs=15, val_every=15), "--json"]
        runs = (measure([*train, *flags(seed=s, out=folder / f"{name}{s}")], folder / "log") for s in range(3))
        ap = [100 * json.loads(run.output)["scores"]["ap"] for run in runs]
        results[name] = {"ap": ap, "mean": fmean(ap), "deviation": stdev(ap)}
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "ranks"])
    check = {"kills": kills, "ranks": ranks}[parser.parse_args().check]
    with tempfile.TemporaryDirectory() as temporary:
        report(check(Path(temporary)))
