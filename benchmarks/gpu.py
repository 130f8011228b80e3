"""Try a GPU in about eight minutes, offline and on generated data: `make gpu`.

It runs the CUDA tests, trains, scores and exports a model, runs a study, and times the training step beside
Ultralytics' where that is installed. A step that fails is reported with its last lines, and the others still run.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import ENVIRONMENT, HERE, OURS, flags, machine

from detector.data.demo import generate

STEP_SECONDS = 240  # after which a step counts as failed


class Trial:
    def __init__(self, device: str, out: Path) -> None:
        self.device = device
        self.out = out
        self.data = out / "data"
        self.on_gpu = device == "cuda"

    def run(self, *command: object) -> str:
        offline = ENVIRONMENT | {"DETECTOR_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
        arguments = [str(part) for part in command]
        return subprocess.run(
            arguments, capture_output=True, text=True, check=True, env=offline, timeout=STEP_SECONDS, cwd=HERE.parent
        ).stdout

    def ours(self, command: str, **settings: object) -> dict[str, Any]:
        return json.loads(self.run(*OURS, command, *flags(**settings), "--json"))

    def make_data(self) -> str:
        generate(self.data, {"train": 128, "valid": 32})
        return "128 training and 32 validation images"

    def tests(self) -> str:
        printed = self.run(sys.executable, "-m", "pytest", "-q", "-k", "cuda", "tests/training/test_step.py")
        return printed.strip().splitlines()[-1]

    def train(self) -> str:
        settings = {"model": "default", "imgsz": 128, "epochs": 12 if self.on_gpu else 2, "export": False}
        result = self.ours("train", data=self.data, device=self.device, out=self.out / "run", **settings)
        return f"{100 * result['scores']['ap']:.1f} AP after {result['epochs']} epochs"

    def export(self) -> str:
        result = self.ours("export", weights=self.out / "run/best.safetensors", data=self.data)
        return (
            f"{100 * result['ap_before']:.1f} AP in PyTorch, and {100 * result['ap_after']:.1f} from the checked file"
        )

    def study(self) -> str:
        study = self.out / "study.yaml"
        study.write_text(json.dumps({"variants": {"base": {}, "se": {"attention": {"p3": "se"}}}}))
        settings = {
            "model": HERE.parent / "tests/mini.yaml",
            "imgsz": 64,
            "epochs": 1,
            "seeds": 1,
            "runs_per_device": 2,
        }
        result = self.ours(
            "ablate", study=study, data=self.data, device=self.device, out=self.out / "study", **settings
        )
        return f"{len(result['variants'])} runs side by side on one device"

    def speed(self) -> str:
        if importlib.util.find_spec("ultralytics") is None:
            return "not timed, as Ultralytics is not installed"
        size = flags(imgsz=640, batch=32) if self.on_gpu else flags(imgsz=64, batch=16)
        settings = flags(parts="throughput", data=self.data, device=self.device, out=self.out / "speed")
        return json.dumps(json.loads(self.run(sys.executable, HERE / "training.py", *settings, *size))["throughput"])


def attempt(step: Callable[[], str]) -> tuple[bool, str]:
    started = time.perf_counter()
    try:
        outcome = step()
    except subprocess.CalledProcessError as error:
        last_lines = "\n".join(f"    {line}" for line in (error.stdout + error.stderr).splitlines()[-30:])
        outcome = f"FAILED\n\n{last_lines}\n"
    except subprocess.TimeoutExpired:
        outcome = f"FAILED to end within {STEP_SECONDS} s"
    return not outcome.startswith("FAILED"), f"- **{step.__name__}** ({time.perf_counter() - started:.0f} s): {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries this script")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    args = parser.parse_args()
    hardware = machine()
    if args.device == "cuda" and hardware["gpu"] is None:
        sys.exit("torch finds no CUDA GPU. `detector train --data demo` says why. To try the script, use DEVICE=cpu.")
    args.out.mkdir(parents=True)
    trial = Trial(args.device, args.out.absolute())
    lines = [f"# A trial on {hardware['gpu'] if trial.on_gpu else 'the CPU'}", "", f"`{json.dumps(hardware)}`", ""]
    failures = 0
    for step in (trial.make_data, trial.tests, trial.train, trial.export, trial.study, trial.speed):
        passed, line = attempt(step)
        print(line, flush=True)
        lines.append(line)
        failures += not passed
        (args.out / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"Report: {args.out / 'report.md'}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
