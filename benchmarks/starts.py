"""What each start gives: AP from pycocotools, training time, and the latency of its ONNX file.

Finished runs in --out are reused, and parts share them, so an interrupted benchmark continues. Use a new folder after
a change to the code. `tune` trains and scores on parts of `train`, so that no choice is made on `valid`:

    python benchmarks/starts.py tune --epochs 8 --seeds 1 --each= --each="--loaded-lr 0.5" --each="--mosaic 0"

The parts that compare with Ultralytics need --peer, a YOLOv8s checkpoint. Ultralytics unpickles it, so trust it first.
"""

import argparse
import itertools
import json
import random
import re
import shlex
import sys
from pathlib import Path
from statistics import fmean, median
from typing import Any

from measure import (
    ANNOTATIONS,
    OURS,
    PEER,
    SHARED,
    export_peer,
    flags,
    measure,
    peer_labels,
    report,
    score_once,
    train_once,
)

PARTS = {
    "tune": "each recipe of --each, on a hold-out of train",
    "accuracy": "the default start, on Aquarium and BCCD",
    "files": "the default start at 512 px, and the AP of its fp32 and INT8 files at each of --sizes",
    "speed": "those files' latency beside that of the peer's at 320 px",
    "time": "the time that each recipe of --each takes to the peer's AP",
    "long": "one run of 50 epochs that ends at 640 px",
    "study": "what the attention is worth",
    "choice": "AP against latency for each start of --each, as choice.png",
}
CHOICES = ["--model default", "--model yolox --weights yolox_nano.pth", "", "--imgsz 512"]
HELD_OUT = 0.25
STUDY = {"variants": {"no-attention": {"attention": dict.fromkeys(("p3", "p4", "p5", "out5"))}, "attention": {}}}

# In another process: a child's peak memory starts from its parent's, so this one must stay small.
_LATENCY_SCRIPT = """
import json, pathlib, sys
from detector.deploy.latency import measure_latency
print(json.dumps(measure_latency([pathlib.Path(name) for name in sys.argv[1:]], None, rounds=50)))
"""


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.out = args.out.absolute()

    def ours(self, recipe: str = "", data: Path | None = None, seeds: int | None = None) -> dict[str, Any]:
        """`recipe` holds flags of `train`. With no --model or --weights among them, it starts from `pretrained`."""
        data = data or self.args.data
        given = {"--imgsz": str(self.args.imgsz), "--epochs": str(self.args.epochs)}
        words = shlex.split(recipe)
        given |= dict(zip(words[::2], words[1::2], strict=True))
        if not {"--model", "--weights"} & given.keys():
            given["--model"] = "pretrained"  # by name, or a failed download would be measured as a run from scratch
        arguments = [word for pair in sorted(given.items()) for word in pair]
        name = re.sub(r"[^\w.]+", "-", " ".join([data.name, *arguments]))
        runs = []
        for seed in range(seeds or self.args.seeds):
            folder = self.out / f"{name}-seed{seed}"
            command = [*OURS, "train", *arguments, *flags(data=data, seed=seed, val_every=0, device=self.args.device)]
            cost = train_once(command, folder)
            weights = folder / "last.safetensors"
            validate = [*OURS, "val", "--weights", weights, "--save-predictions"]
            ap = score_once(validate, folder / "results.json", data, int(given["--imgsz"]))
            runs.append(_noted(folder, cost | {"ap": ap, "weights": str(weights)}))
        return _mean(runs) | {"flags": shlex.join(arguments)}

    def peer(self) -> dict[str, Any]:
        """Ultralytics' own fine-tuning of --peer, at 320 px."""
        if self.args.peer is None:
            sys.exit("This part needs --peer.")
        data = self.args.data
        settings = flags(data=peer_labels(data, self.out), weights=self.args.peer, device=self.args.device)
        runs = []
        for seed in range(self.args.seeds):
            folder = self.out / f"{data.name}-peer-seed{seed}"
            command = [*PEER, "train", *settings, *flags(imgsz=320, epochs=15, close_mosaic=4, seed=seed)]
            cost = train_once(command, folder)
            weights = folder / "weights/last.pt"
            predict = [*PEER, "predict", *flags(weights=weights, head="nms"), "--out"]
            ap = score_once(predict, folder / "results.json", data, 320)
            runs.append(_noted(folder, cost | {"ap": ap, "weights": str(weights)}))
        return _mean(runs)

    def tune(self) -> list[dict[str, Any]]:
        data = hold_out(self.args.data, self.out / f"{self.args.data.name}-tuning")
        return [self.ours(recipe, data) for recipe in self.args.each or [""]]

    def accuracy(self) -> dict[str, Any]:
        return {name: self.ours(data=SHARED / name) for name in ("aquarium", "bccd")}

    def files(self) -> list[dict[str, Any]]:
        """Each is scored as a plain client runs it."""
        weights = Path(self.ours("--imgsz 512")["weights"])
        rows = []
        for imgsz, precision in itertools.product(self.args.sizes, ("fp32", "int8")):
            file = weights.with_name(f"{imgsz}-{precision}.onnx")
            if not file.exists():
                settings = flags(weights=weights, data=self.args.data, imgsz=imgsz, precision=precision, out=file)
                measure([*OURS, "export", *settings, "--json"], file.with_suffix(".log"))
            exported = json.loads(file.with_suffix(".out").read_text())
            rows.append({"file": str(file), "ap": 100 * exported["ap_after"]})
        return rows

    def speed(self) -> dict[str, Any]:
        """The median of three rounds."""
        rows = self.files()
        peer_file = export_peer(Path(self.peer()["weights"]), self.out, imgsz=320)
        rounds = [self._latencies([peer_file, *(Path(row["file"]) for row in rows)]) for _ in range(3)]
        for number, row in enumerate(rows, 1):
            row["ms"] = median(times[number] for times in rounds)
            row["speed"] = median(times[0] / times[number] for times in rounds)
        return {"ours": rows, "peer_ms": median(times[0] for times in rounds)}

    def time(self) -> dict[str, Any]:
        peer = self.peer()
        candidates = []
        for recipe in self.args.each or ["--imgsz 512"]:
            ours = self.ours(recipe)
            shares = {f"share_of_{key}": ours[key] / peer[key] for key in ("seconds", "peak_mb")}
            candidates.append(ours | shares | {"reached": ours["ap"] >= peer["ap"]})
        return {"peer": peer, "ours": candidates}

    def long(self) -> dict[str, Any]:
        return self.ours("--imgsz 640 --epochs 50 --progressive true", seeds=1)

    def study(self) -> dict[str, Any]:
        self.out.mkdir(parents=True, exist_ok=True)
        study = self.out / "attention.yaml"
        study.write_text(json.dumps(STUDY))
        shared = {key: getattr(self.args, key) for key in ("data", "imgsz", "epochs", "seeds", "device")}
        settings = flags(study=study, model="pretrained", out=self.out / "study", **shared)
        return json.loads(measure([*OURS, "ablate", *settings, "--json"], self.out / "study.log").output)

    def choice(self) -> list[dict[str, Any]]:
        starts = [self.ours(recipe) for recipe in self.args.each or CHOICES]
        latencies = self._latencies([_exported(start) for start in starts])
        rows = [start | {"ms": ms} for start, ms in zip(starts, latencies, strict=True)]
        plot_choice(rows, self.out / "choice.png")
        return rows

    def _latencies(self, files: list[Path]) -> list[float]:
        """Milliseconds, each file at the size that it was trained at."""
        return json.loads(measure([sys.executable, "-c", _LATENCY_SCRIPT, *files], self.out / "latency.log").output)


def _noted(folder: Path, run: dict[str, Any]) -> dict[str, Any]:
    print(f"{folder.name}: {run['ap']:.1f} AP in {run['core_seconds']:.0f} core-seconds", file=sys.stderr)
    return run


def _mean(runs: list[dict[str, Any]]) -> dict[str, Any]:
    means = {key: fmean(run[key] for run in runs) for key in ("ap", "seconds", "core_seconds", "peak_mb")}
    return means | {"by_seed": [run["ap"] for run in runs], "weights": runs[0]["weights"]}


def _exported(run: dict[str, Any]) -> Path:
    file = Path(run["weights"]).with_suffix(".onnx")
    if not file.exists():
        measure([*OURS, "export", *flags(weights=run["weights"], out=file)], file.with_suffix(".log"))
    return file


def hold_out(data: Path, folder: Path) -> Path:
    """Link a data set's training images into a `train` and a `valid` of their own."""
    coco = json.loads((data / "train" / ANNOTATIONS).read_bytes())
    images = random.Random(0).sample(coco["images"], len(coco["images"]))
    count = round(HELD_OUT * len(images))
    for split, members in {"valid": images[:count], "train": images[count:]}.items():
        annotations = folder / split / ANNOTATIONS
        if annotations.exists():
            continue
        annotations.parent.mkdir(parents=True, exist_ok=True)
        for image in members:
            link = folder / split / image["file_name"]
            link.unlink(missing_ok=True)
            link.symlink_to((data / "train" / image["file_name"]).resolve())
        ids = {image["id"] for image in members}
        boxes = [box for box in coco["annotations"] if box["image_id"] in ids]
        annotations.write_text(json.dumps(coco | {"images": members, "annotations": boxes}))
    return folder


def plot_choice(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        label = re.sub(r"--epochs \d+ |\S*/", "", row["flags"])
        axes.plot([row["ms"]], [row["ap"]], "o", label=label)
    axes.set(xlabel="Latency of the fp32 ONNX file (ms)", ylabel="AP50-95", xlim=(0, None), ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS, help="; ".join(map(": ".join, PARTS.items())))
    parser.add_argument("--data", type=Path, default=SHARED / "aquarium", help="a data set in Roboflow's layout")
    parser.add_argument("--out", type=Path, default=Path("runs/starts"))
    parser.add_argument("--each", action="append", help="flags of `train`, each with one value; give it once a run")
    parser.add_argument("--peer", type=Path, help="a YOLOv8s checkpoint")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--sizes", type=int, nargs="+", default=[448, 512], help="of the exported files")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    bench = Bench(args)
    report({part: getattr(bench, part)() for part in args.parts})


if __name__ == "__main__":
    main()
