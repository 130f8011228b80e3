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
SHARED = HERE.parent.parent / "shared" / "data"
ANNOTATIONS = "_annotations.coco.json"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(HERE.parent)}


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def flags(**settings: object) -> list[str]:
    return [str(part) for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", value)]


def measure(command: list[Any], log: Path) -> Cost:
    """The whole command's time, and its peak resident memory with what its workers hold on top."""
    log.parent.mkdir(parents=True, exist_ok=True)
    output, workers = log.with_suffix(".out"), 0
    with log.open("w") as errors, output.open("w") as printed:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=printed, stderr=errors, env=ENVIRONMENT)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):
                workers = max(workers, sum(p.memory_full_info().uss for p in psutil.Process(child.pid).children()))
            time.sleep(0.25)
        seconds = time.perf_counter() - started
    if ended[1]:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text(errors='replace')[-8000:]}")
    return Cost(seconds, (ended[2].ru_maxrss * 1024 + workers) / 1e6, output.read_text())


def export_peer(weights: Path, folder: Path) -> Path:
    """Ultralytics' own ONNX file at 640 px. It writes beside the weights, so it gets a copy of them."""
    copied = Path(shutil.copy(weights, folder / "peer.pt"))
    measure([*PEER, "export", *flags(weights=copied, imgsz=640)], folder / "export.log")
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
    script = """import json, os, torch
found = torch.cpu.get_capabilities()
features = [f for f in ("avx2", "avx512_f", "avx512_bf16", "amx_bf16", "avx512_vnni", "avx_vnni") if found.get(f)]
gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"processor": found.get("cpu_name"), "features": features, "threads": torch.get_num_threads(),
                  "held_to": os.environ.get("ONEDNN_MAX_CPU_ISA"), "gpu": gpu, "torch": torch.__version__}))"""
    return json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)


def report(results: dict[str, Any]) -> None:
    print(json.dumps({"machine": machine()} | results, indent=1))
