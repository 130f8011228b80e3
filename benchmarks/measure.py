"""What the benchmarks share: running a command under measurement, and saying where."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

HERE = Path(__file__).parent
OURS = [sys.executable, "-m", "detector"]
PEER = [sys.executable, HERE / "peer.py"]
SHARED = Path(os.environ.get("DETECTOR_DATA", HERE.parent.parent / "shared" / "data")).absolute()
ANNOTATIONS = "_annotations.coco.json"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(HERE.parent)}

_MACHINE_SCRIPT = """
import json, os, torch
capabilities = torch.cpu.get_capabilities()
features = "avx2", "avx512_f", "avx512_bf16", "amx_bf16", "avx512_vnni", "avx_vnni"
print(json.dumps({
    "processor": capabilities.get("cpu_name"),
    "features": [feature for feature in features if capabilities.get(feature)],
    "threads": torch.get_num_threads(),
    "held_to": os.environ.get("ONEDNN_MAX_CPU_ISA"),
    "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    "torch": torch.__version__,
}))
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    core_seconds: float


def flags(**settings: object) -> list[str]:
    arguments = []
    for key, value in settings.items():
        arguments += [f"--{key.replace('_', '-')}", str(value)]
    return arguments


def measure(command: list[Any], log: Path) -> Cost:
    """The whole command's time, and its peak resident memory with what its workers hold on top."""
    log.parent.mkdir(parents=True, exist_ok=True)
    arguments = [str(part) for part in command]
    output = log.with_suffix(".out")
    worker_bytes = 0
    with log.open("w") as errors, output.open("w") as printed:
        started = time.perf_counter()
        child = subprocess.Popen(arguments, stdout=printed, stderr=errors, env=ENVIRONMENT)
        while True:
            ended, status, usage = os.wait4(child.pid, os.WNOHANG)
            if ended:
                break
            with contextlib.suppress(psutil.Error):
                workers = psutil.Process(child.pid).children()
                worker_bytes = max(worker_bytes, sum(worker.memory_full_info().uss for worker in workers))
            time.sleep(0.25)
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{' '.join(arguments)} failed:\n{log.read_text(errors='replace')[-8000:]}")
    return Cost(
        seconds=seconds,
        peak_mb=(usage.ru_maxrss * 1024 + worker_bytes) / 1e6,
        output=output.read_text(),
        core_seconds=usage.ru_utime + usage.ru_stime,
    )


def train_once(command: list[Any], folder: Path) -> dict[str, Any]:
    """The cost of a training command. A run that was cut off starts again, so that it is timed whole."""
    record = folder.with_name(f"{folder.name}.json")
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        cost = measure([*command, "--out", folder], folder.with_name(f"{folder.name}.log"))
        record.write_text(json.dumps({key: getattr(cost, key) for key in ("seconds", "core_seconds", "peak_mb")}))
    return json.loads(record.read_text())


def score_once(command: list[Any], results: Path, data: Path, imgsz: int | None = None) -> float:
    """The AP on `valid` of a command whose last flag takes the path of the COCO results list to write."""
    if not results.exists():
        size = flags(imgsz=imgsz) if imgsz else []
        measure([*command, results, *flags(data=data), *size], results.with_suffix(".log"))
    return coco_ap(data / "valid" / ANNOTATIONS, results)


def train_and_score(data: Path, folder: Path, **settings: object) -> dict[str, Any]:
    """The cost, input size and epochs of fine-tuning our default model, and the AP of its last epoch."""
    # The model is named, or a failed download would be measured as a run from scratch.
    cost = train_once([*OURS, "train", *flags(data=data, model="pretrained", **settings)], folder)
    plan = json.loads((folder / "run.json").read_text())["plan"]
    chosen = {name: plan[name]["value"] for name in ("imgsz", "epochs")}
    validate = [*OURS, "val", "--weights", folder / "last.safetensors", "--save-predictions"]
    return cost | chosen | {"ap": score_once(validate, folder / "results.json", data)}


def peer_labels(data: Path, folder: Path) -> Path:
    """Write a data set as Ultralytics reads it, and give its data YAML."""
    labels = folder / f"labels-{data.name}"
    measure([*PEER, "convert", *flags(data=data, out=labels)], folder / "convert.log")
    return labels / "data.yaml"


def export_peer(weights: Path, folder: Path, imgsz: int = 640) -> Path:
    """Ultralytics' own ONNX file. It writes beside the weights, so it gets a copy of them."""
    copied = Path(shutil.copy(weights, folder / "peer.pt"))
    measure([*PEER, "export", *flags(weights=copied, imgsz=imgsz)], folder / "export.log")
    return copied.with_suffix(".onnx")


def coco_ap(truth: Path, results: Path) -> float:
    return coco_scores(truth, results)[0]


def coco_scores(truth: Path, results: Path) -> tuple[float, float]:
    """AP and AP50 in points, from pycocotools."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if not json.loads(results.read_bytes()):
        return 0.0, 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(truth)
        for annotation in coco.dataset["annotations"]:
            annotation["id"] += 1  # it takes id 0 for "unmatched"
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(str(results)), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return 100 * float(evaluator.stats[0]), 100 * float(evaluator.stats[1])


def machine() -> dict[str, Any]:
    """Asked of another process: a child's peak memory starts from its parent's, so this one must stay small."""
    return json.loads(subprocess.run([sys.executable, "-c", _MACHINE_SCRIPT], capture_output=True, check=True).stdout)


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """The first column holds names, and the others figures."""
    alignments = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignments, *rows])


def report(results: dict[str, Any]) -> None:
    print(json.dumps({"machine": machine()} | results, indent=1))
