"""Train the tuned peer and the product in turn, on the same data and cores, and score both with pycocotools.

Finished runs in --out are reused, so an interrupted benchmark continues. Use a new folder for a new measurement.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

from measure import ANNOTATIONS, HERE, OURS, PEER, SHARED, coco_ap, flags, measure, report

PARTS = ("throughput", "time", "accuracy")


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.data, self.out = args, args.data, args.out / f"{args.data.name}-{args.device}-{args.imgsz}"
        self.common = flags(imgsz=args.imgsz, device=args.device)

    def peer(self, name: str, data: Path, **settings: object) -> dict[str, Any]:
        labels = self.out / f"labels-{data.name}"
        measure([*PEER, "convert", *flags(data=data, out=labels)], self.out / "convert.log")
        return self._train(name, [*PEER, "train", *flags(data=labels / "data.yaml", batch=self.args.batch, **settings)])

    def ours(self, name: str, data: Path, **settings: object) -> dict[str, Any]:
        return self._train(name, [*OURS, "train", *flags(data=data, val_every=0, **settings)])

    def _train(self, name: str, command: list[Any]) -> dict[str, Any]:
        folder, record = self.out / name, self.out / f"{name}.json"
        if not record.exists():
            shutil.rmtree(folder, ignore_errors=True)
            cost = measure([*command, *self.common, "--out", folder], self.out / f"{name}.log")
            record.write_text(json.dumps({"seconds": cost.seconds, "peak_mb": cost.peak_mb}))
        return json.loads(record.read_text()) | {"folder": folder}

    def _score(self, results: Path, command: list[Any]) -> float:
        if not results.exists():
            measure([*command, results, *flags(data=self.data, imgsz=self.args.imgsz)], results.with_suffix(".log"))
        return coco_ap(self.data / "valid" / ANNOTATIONS, results)

    def scored_peer(self, epochs: int) -> dict[str, Any]:
        run = self.peer(f"peer-{epochs}", self.data, epochs=epochs)
        folder = run.pop("folder")
        predict = [*PEER, "predict", "--weights", folder / "weights/last.pt"]
        heads = {h: self._score(folder / f"{h}.json", [*predict, "--head", h, "--out"]) for h in ("nms", "nms-free")}
        return run | {"epochs": epochs, "heads": heads, "ap": max(heads.values())}

    def scored_ours(self, epochs: int, seed: int) -> dict[str, Any]:
        run = self.ours(f"ours-{epochs}-seed{seed}", self.data, epochs=epochs, seed=seed)
        folder = run.pop("folder")
        validate = [*OURS, "val", "--weights", folder / "last.safetensors", "--save-predictions"]
        return run | {"epochs": epochs, "ap": self._score(folder / "results.json", validate)}

    def throughput(self) -> dict[str, Any]:
        """Mosaic stays on and the size stays full. The first epoch is start-up, and is left out."""
        batch = self.args.batch
        data = self.data if self.args.device == "cpu" else self._repeated(60 * batch)
        images = len(json.loads((data / "train" / ANNOTATIONS).read_bytes())["images"])
        peer = self.peer(f"peer-batch{batch}", data, epochs=4, close_mosaic=0)
        ours = self.ours(f"ours-batch{batch}", data, epochs=4, batch=batch, progressive=False, mosaic_off=0)
        peer_seconds = json.loads((peer["folder"] / "epochs.json").read_text())[1:]
        rows = [json.loads(line) for line in (ours["folder"] / "metrics.jsonl").read_text().splitlines()[1:]]
        rates = {"peer": images / fmean(peer_seconds), "ours": rows[0]["images"] / fmean(r["seconds"] for r in rows)}
        memory = {"peer": peer["peak_mb"], "ours": ours["peak_mb"]}
        return {
            "images_a_second": rates | {"ratio": rates["ours"] / rates["peer"]},
            "peak_mb": memory | {"ratio": memory["ours"] / memory["peer"]},
        }

    def _repeated(self, least: int) -> Path:
        """A GPU gets through a small data set in three steps, so link its training images many times over."""
        folder = self.out / f"repeated-{least}"
        if not folder.exists():
            (folder / "train").mkdir(parents=True)
            (folder / "valid").symlink_to((self.data / "valid").resolve())
            coco = json.loads((self.data / "train" / ANNOTATIONS).read_bytes())
            images, boxes = [], []
            for copy in range(-(-least // len(coco["images"]))):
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
        peer, ours = self.scored_peer(50), [self.scored_ours(epochs, seed) for seed in range(3)]
        ap, seconds = fmean(run["ap"] for run in ours), fmean(run["seconds"] for run in ours)
        return {"peer": peer, "ours": ours, "ap": ap, "reached": ap >= peer["ap"], "ratio": peer["seconds"] / seconds}

    def accuracy(self) -> dict[str, Any]:
        peer, ours = self.scored_peer(self.args.epochs), self.scored_ours(self.args.epochs, 0)
        return {"peer": peer, "ours": ours, "gain": ours["ap"] - peer["ap"]}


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
    imgsz, batch, parts = (320, 16, PARTS) if args.device == "cpu" else (640, 64, PARTS[:1])
    args.imgsz, args.batch = args.imgsz or imgsz, args.batch or batch
    bench = Bench(args)
    report({part: getattr(bench, part)() for part in args.parts or parts})


if __name__ == "__main__":
    main()
