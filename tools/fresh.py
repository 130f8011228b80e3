"""Install the package in two fresh environments and run the main job in each. `make fresh` calls this.

One has the lowest Python and the lowest version of each dependency that pyproject.toml declares. The other has the
newest Python and the newest packages. A third has the runtimes that cannot share an environment with ours, in which
`runtimes.py` runs each layout.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PACKAGE_FILES = ["detector", "configs", "pyproject.toml", "setup.py", "README.md"]
MIN_AP = 0.3  # a network that has not learnt scores near 0
FRAMES = 8
CLIENTS = ["opencv-python-headless<5", "ncnn", "yolonnx", "pillow"]

# This runs in the fresh environment, so that its own PyAV writes the video.
MAKE_INPUTS = f"""
from pathlib import Path

import av
import cv2

from detector.data.demo import generate

generate(Path("data"), {{"train": 128, "valid": 32}})
with av.open("clip.mp4", "w") as container:
    stream = container.add_stream("h264", 10, width=256, height=256)
    for path in sorted(Path("data/valid").glob("*.png"))[:{FRAMES}]:
        pixels = cv2.resize(cv2.imread(str(path)), (256, 256))
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
    container.mux(stream.encode())
"""


def run(*command: object, cwd: Path | None = None) -> str:
    """Return what the command prints, or end with its failure."""
    arguments = [str(part) for part in command]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}  # or the checkout runs
    done = subprocess.run(arguments, cwd=cwd, env=variables, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"This ended with status {done.returncode}: {' '.join(arguments)}\n{done.stdout}")
    return done.stdout


def install(environment: Path, python: str, requirements: list[str]) -> None:
    """The package is built from a copy, so that no stale build folder can supply a file that it leaves out."""
    uv = [sys.executable, "-m", "uv"]
    if not environment.exists():
        run(*uv, "venv", "--python", python, environment)
    with tempfile.TemporaryDirectory() as source:
        for name in PACKAGE_FILES:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, Path(source, name))
        options = ["--python", environment, "--reinstall-package", "detector", "--only-binary", ":all:"]
        run(*uv, "pip", "install", *options, "--no-binary", "detector", source, *requirements)


def install_clients(environment: Path, python: str) -> None:
    uv = [sys.executable, "-m", "uv"]
    if not environment.exists():
        run(*uv, "venv", "--python", python, environment)
    run(*uv, "pip", "install", "--python", environment, "--upgrade", *CLIENTS)
    run(*uv, "pip", "install", "--python", environment, "--upgrade", "--no-deps", "pnnx")  # which would bring torch


def run_clients(environment: Path, clients: Path, folder: Path) -> str:
    """On the run that `run_job` left in the folder."""
    script = [environment / "bin" / "python", ROOT / "tools" / "runtimes.py"]
    options = ["--weights", "run/best.safetensors", "--data", "data", "--clients", clients / "bin" / "python"]
    return run(*script, *options, "--runtimes", "opencv", "ncnn", "yolonnx", cwd=folder)


def run_job(environment: Path, folder: Path) -> str:
    """Check, train, score, export and predict. Return a summary."""
    python = environment / "bin" / "python"
    command = environment / "bin" / "detector"

    def detector(*arguments: object) -> Any:
        return json.loads(run(command, *arguments, "--json", cwd=folder))

    run(python, "-c", MAKE_INPUTS, cwd=folder)
    shutil.copy(ROOT / "tests" / "tiny.yaml", folder)
    detector("check", "--data", "data")
    detector("train", "--data", "data", "--model", "tiny.yaml", "--imgsz", 128, "--epochs", 12, "--out", "run")
    weights = "run/best.safetensors"
    int8 = detector("export", "--weights", weights, "--precision", "int8", "--data", "data")

    aps = {"int8": int8["ap_after"]}
    for kind, file in {"weights": weights, "onnx": "run/best.onnx"}.items():
        aps[kind] = detector("val", "--weights", file, "--data", "data")["ap"]
        sources = "data/valid/0001.png", "clip.mp4"
        run(command, "predict", "--weights", file, "--source", *sources, "--out", kind, cwd=folder)
        lines = (folder / kind / "predictions.jsonl").read_text().splitlines()
        with_objects = sum(bool(json.loads(line)["detections"]) for line in lines)
        if len(lines) != 1 + FRAMES or with_objects < FRAMES // 2 or not list((folder / kind).rglob("*.mp4")):
            sys.exit(f"{folder / kind} lacks predictions or the annotated video.")
    if min(aps.values()) < MIN_AP:
        sys.exit(f"An AP is under {MIN_AP}: {aps}. The run is in {folder}.")
    scores = ", ".join(f"{kind} {100 * ap:.1f}" for kind, ap in aps.items())
    return f"{run(python, '--version').strip()} passed. AP: {scores}."


def main() -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the environments; any that it holds are used again")
    parser.add_argument("--newest-python", required=True, help="a version, which uv finds or fetches, or a path")
    args = parser.parse_args()
    folder = args.folder.absolute()

    lowest_versions = [requirement.replace(">=", "==") for requirement in declared["tool"]["detector"]["dependencies"]]
    lowest_python = declared["project"]["requires-python"].removeprefix(">=")
    install(folder / "lowest", lowest_python, lowest_versions)
    install_clients(folder / "clients", lowest_python)
    install(folder / "newest", args.newest_python, ["--upgrade"])
    for name in ("lowest", "newest"):
        job_folder = Path(tempfile.mkdtemp(prefix=f"job-{name}-", dir=folder))
        print(f"{name}: {run_job(folder / name, job_folder)}", flush=True)
        print(run_clients(folder / name, folder / "clients", job_folder), flush=True)


if __name__ == "__main__":
    main()
