"""Train the tuned peer and the product in turn, on the same data and cores, and score both with pycocotools.

Finished runs in --out are reused, so an interrupted benchmark continues. Use a new folder for a new measurement.
"""

import argparse
import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

from measure import ANNOTATIONS, HERE, OURS, PEER, SHARED, flags, peer_labels, report, score_once, train_once

PARTS = ("throughput", "time", "accuracy")


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.data = args.data
        self.out = args.out / f"{args.data.name}-{args.device}-{args.imgsz}"
        self.common = flags(imgsz=args.imgsz, device=args.device)

    def peer(self, name: str, data: Path, **settings: object) -> dict[str, Any]:
        given = flags(data=peer_labels(data, self.out), batch=self.args.batch, **settings)
        return train_once([*PEER, "train", *given, *self.common], self.out / name)

    def ours(self, name: str, data: Path, **settings: object) -> dict[str, Any]:
        given = flags(data=data, model="default", val_every=0, **settings)
        return train_once([*OURS, "train", *given, *self.common], self.out / name)

    def scored_peer(self, epochs: int) -> dict[str, Any]:
        folder = self.out / f"peer-{epochs}"
        cost = self.peer(folder.name, self.data, epochs=epochs)
        heads = {}
        for head in ("nms", "nms-free"):
            predict = [*PEER, "predict", *flags(weights=folder / "weights/last.pt", head=head), "--out"]
            heads[head] = score_once(predict, folder / f"{head}.json", self.data, self.args.imgsz)
        return cost | {"epochs": epochs, "heads": heads, "ap": max(heads.values())}

    def scored_ours(self, epochs: int, seed: int) -> dict[str, Any]:
        folder = self.out / f"ours-{epochs}-seed{seed}"
        cost = self.ours(folder.name, self.data, epochs=epochs, seed=seed)
        validate = [*OURS, "val", "--weights", folder / "last.safetensors", "--save-predictions"]
        ap = score_once(validate, folder / "results.json", self.data, self.args.imgsz)
        return cost | {"epochs": epochs, "ap": ap}

    def throughput(self) -> dict[str, Any]:
        """Mosaic stays on and the size stays full. The first epoch is start-up, and is left out."""
        batch = self.args.batch
        data = self.data if self.args.device == "cpu" else self._repeated(60 * batch)
        images = len(json.loads((data / "train" / ANNOTATIONS).read_bytes())["images"])
        peer = self.peer(f"peer-batch{batch}", data, epochs=4, close_mosaic=0)
        ours = self.ours(f"ours-batch{batch}", data, epochs=4, batch=batch, progressive=False, mosaic_off=0)
        peer_seconds = json.loads((self.out / f"peer-batch{batch}/epochs.json").read_text())[1:]
        lines = (self.out / f"ours-batch{batch}/metrics.jsonl").read_text().splitlines()[1:]
        rows = [json.loads(line) for line in lines]
        our_rate = rows[0]["images"] / fmean(row["seconds"] for row in rows)
        return {
            "images_a_second": _compared(peer=images / fmean(peer_seconds), ours=our_rate),
            "peak_mb": _compared(peer=peer["peak_mb"], ours=ours["peak_mb"]),
        }

    def _repeated(self, min_images: int) -> Path:
        """A GPU gets through a small data set in three steps, so link its training images many times over."""
        folder = self.out / f"repeated-{min_images}"
        if folder.exists():
            return folder
        (folder / "train").mkdir(parents=True)
        (folder / "valid").symlink_to((self.data / "valid").resolve())
        coco = json.loads((self.data / "train" / ANNOTATIONS).read_bytes())
        images = []
        boxes = []
        for copy in range(math.ceil(min_images / len(coco["images"]))):
            for image in coco["images"]:
                name = f"{copy}-{image['file_name']}"
                (folder / "train" / name).symlink_to((self.data / "train" / image["file_name"]).resolve())
                images.append(image | {"id": f"{copy}-{image['id']}", "file_name": name})
            boxes += [box | {"image_id": f"{copy}-{box['image_id']}"} for box in coco["annotations"]]
        (folder / "train" / ANNOTATIONS).write_text(json.dumps(coco | {"images": images, "annotations": boxes}))
        return folder

    def time(self) -> dict[str, Any]:
        recorded = json.loads((HERE / "time_to_accuracy.json").read_text())
        epochs = recorded.get(f"{self.data.name}_epochs", recorded["epochs"])
        peer = self.scored_peer(50)
        ours = [self.scored_ours(epochs, seed) for seed in range(3)]
        ap = fmean(run["ap"] for run in ours)
        seconds = fmean(run["seconds"] for run in ours)
        return {"peer": peer, "ours": ours, "ap": ap, "reached": ap >= peer["ap"], "ratio": peer["seconds"] / seconds}

    def accuracy(self) -> dict[str, Any]:
        peer = self.scored_peer(self.args.epochs)
        ours = self.scored_ours(self.args.epochs, 0)
        return {"peer": peer, "ours": ours, "gain": ours["ap"] - peer["ap"]}


def _compared(peer: float, ours: float) -> dict[str, float]:
    return {"peer": peer, "ours": ours, "ratio": ours / peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SHARED / "bccd", help="a data set in Roboflow's layout")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="default: all on CPU, and throughput on CUDA")
    parser.add_argument("--imgsz", type=int, help="default: 320 on CPU, and 640 on CUDA")
    parser.add_argument("--batch", type=int, help="default: 16 on CPU, and 64 on CUDA")
    parser.add_argument("--epochs", type=int, default=50, help="for the accuracy at equal epochs")
    args = parser.parse_args()
    on_cpu = args.device == "cpu"
    args.imgsz = args.imgsz or (320 if on_cpu else 640)
    args.batch = args.batch or (16 if on_cpu else 64)
    parts = args.parts or (PARTS if on_cpu else ["throughput"])
    bench = Bench(args)
    report({part: getattr(bench, part)() for part in parts})


if __name__ == "__main__":
    main()
