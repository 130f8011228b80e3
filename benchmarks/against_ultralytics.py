"""Compare `detector train` with Ultralytics' fine-tuning of YOLO11n, on every data set in a folder.

    python benchmarks/against_ultralytics.py --sets FOLDER --peer yolo11n.pt

Each set has `train` and `valid`, with an `_annotations.coco.json` beside the images. AP is pycocotools' on `valid`,
from the last epoch. Time is the CPU time of the whole command, on one thread.

Results are kept in --results as they come, and a run that is there is not made again. So after a change to the code,
`--forget` our runs, and Ultralytics' remain. Times are compared only where both were taken on one kind of processor.
Ultralytics unpickles --peer, so trust that file first.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from filelock import FileLock
from measure import (
    ANNOTATIONS,
    ENVIRONMENT,
    HERE,
    PEER,
    SHARED,
    export_peer,
    flags,
    machine,
    markdown_table,
    measure,
    peer_labels,
    score_once,
    train_and_score,
    train_once,
)


class Recipe(NamedTuple):
    title: str
    settings: dict[str, int]
    peer: str | None = None  # what one of our recipes is compared with


TIME_FRACTION = 0.2  # of Ultralytics' time, that `minutes` is given
RECIPES = {
    "ultralytics-320": Recipe("Ultralytics, 320 px, 15 epochs", {"imgsz": 320, "epochs": 15, "close_mosaic": 4}),
    "equal": Recipe("`--imgsz 320 --epochs 15`", {"imgsz": 320, "epochs": 15}, peer="ultralytics-320"),
    "minutes": Recipe("`--minutes`, a fifth of Ultralytics'", {}, peer="ultralytics-320"),
    "ultralytics-640": Recipe("Ultralytics, 640 px, 30 epochs", {"imgsz": 640, "epochs": 30, "close_mosaic": 10}),
    "bare": Recipe("No flags", {}, peer="ultralytics-640"),
}

# In another process: a child's peak memory starts from its parent's, so this one must stay small.
_LATENCY_SCRIPT = """
import json, pathlib, sys
from detector.deploy.latency import time_files
timings = time_files([pathlib.Path(name) for name in sys.argv[1:]], None, rounds=50, threads=1)
print(json.dumps([timing.ms for timing in timings]))
"""

Result = dict[str, Any]
Results = dict[str, dict[str, Result]]  # by recipe, then by data set


def run_peer(recipe: Recipe, data: Path, folder: Path, args: argparse.Namespace) -> Result:
    mirrored = flags(fliplr=0) if data.name in args.no_flips else []
    inputs = flags(data=peer_labels(data, folder.parent), weights=args.peer)
    cost = train_once([*PEER, "train", *inputs, *flags(**recipe.settings), *mirrored], folder)
    predict = [*PEER, "predict", *flags(weights=folder / "weights/last.pt", head="nms"), "--out"]
    return cost | {"ap": score_once(predict, folder / "results.json", data, recipe.settings["imgsz"])}


def run_ours(recipe: Recipe, data: Path, folder: Path, args: argparse.Namespace, **budget: float) -> Result:
    result = train_and_score(data, folder, **recipe.settings, **budget)
    peer_file = _peer_file(data, RECIPES[str(recipe.peer)].settings["imgsz"], folder, args)
    timing = measure([sys.executable, "-c", _LATENCY_SCRIPT, folder / "best.onnx", peer_file], folder / "latency.log")
    our_ms, peer_ms = json.loads(timing.output)
    return result | budget | {"ms": our_ms, "peer_ms": peer_ms}


def _peer_file(data: Path, imgsz: int, folder: Path, args: argparse.Namespace) -> Path:
    """Ultralytics' file for these classes. It holds no NMS, so one tiny epoch gives the latency of a whole run."""
    run = folder.with_name(f"{data.name}-ultralytics-classes")
    inputs = flags(data=peer_labels(data, folder.parent), weights=args.peer)
    train_once([*PEER, "train", *inputs, *flags(imgsz=64, epochs=1)], run)
    return export_peer(run / "weights/last.pt", folder, imgsz)


def run_missing(name: str, data: Path, args: argparse.Namespace) -> None:
    results = read_results(args.results)
    if data.name in results.get(name, {}):
        return
    recipe = RECIPES[name]
    folder = args.out.absolute() / f"{data.name}-{name}"
    if recipe.peer is None:
        result = run_peer(recipe, data, folder, args)
    elif name == "minutes":
        peer_minutes = results[recipe.peer][data.name]["core_seconds"] / 60
        result = run_ours(recipe, data, folder, args, minutes=round(TIME_FRACTION * peer_minutes, 2))
    else:
        result = run_ours(recipe, data, folder, args)
    del result["seconds"]  # the clock's, which depends on what else ran
    result = {key: round(value, 2) for key, value in result.items()} | {"processor": _processor()}
    print(f"{folder.name}: {result}", file=sys.stderr)
    with FileLock(args.out / "results.lock"):  # recipes may run side by side
        results = read_results(args.results)
        results.setdefault(name, {})[data.name] = result
        write_results(args.results, results)


def _processor() -> str:
    described = machine()
    return " ".join([described["processor"], *described["features"]])


def read_results(path: Path) -> Results:
    return json.loads(path.read_text()) if path.exists() else {}


def write_results(path: Path, results: Results) -> None:
    path.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def forget_ours(args: argparse.Namespace) -> None:
    ours = [name for name in args.recipes if RECIPES[name].peer]
    write_results(args.results, {name: runs for name, runs in read_results(args.results).items() if name not in ours})
    for name in ours:
        for record in args.out.glob(f"*-{name}.json"):
            shutil.rmtree(record.with_suffix(""), ignore_errors=True)
            record.unlink()


def table(results: Results, sets: list[str]) -> str:
    """In Markdown. A mean or a ratio is given only if it covers all the sets."""
    header = ["Run", *sets, "Mean AP", "CPU minutes", "Fraction of Ultralytics' time", "Speed of the file"]
    rows = []
    for name, recipe in RECIPES.items():
        runs = [results.get(name, {}).get(data) for data in sets]
        if not any(runs):
            continue
        peers = [results.get(str(recipe.peer), {}).get(data) for data in sets]
        aps = [f"{run['ap']:.1f}" if run else "" for run in runs]
        rows.append([recipe.title, *aps, *(_totals(runs, peers) if all(runs) else [""] * 4)])
    return markdown_table(header, rows)


def _totals(runs: list[Any], peers: list[Any]) -> list[str]:
    seconds = sum(run["core_seconds"] for run in runs)
    is_comparable = all(peer and peer["processor"] == run["processor"] for run, peer in zip(runs, peers, strict=True))
    fraction = f"{seconds / sum(peer['core_seconds'] for peer in peers):.2f}" if is_comparable else ""
    speeds = [run["peer_ms"] / run["ms"] for run in runs if "ms" in run]
    speed = f"{geometric_mean(speeds):.1f}x" if speeds else ""
    return [f"{fmean(run['ap'] for run in runs):.1f}", f"{seconds / 60:.0f}", fraction, speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", type=Path, default=SHARED, help="a folder of data sets")
    parser.add_argument("--only", nargs="+", help="the names of the sets to use (default: all)")
    parser.add_argument("--no-flips", nargs="*", default=["teeth"], help="sets that Ultralytics must not mirror")
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=list(RECIPES), help="none prints the table")
    parser.add_argument("--peer", type=Path, default=SHARED / "ultralytics/yolo11n.pt")
    parser.add_argument("--results", type=Path, default=HERE / "against_ultralytics.json")
    parser.add_argument("--forget", action="store_true", help="make our runs of --recipes again")
    parser.add_argument("--out", type=Path, default=Path("runs/against-ultralytics"))
    args = parser.parse_args()
    ENVIRONMENT["OMP_NUM_THREADS"] = "1"  # threads that wait for each other would count as CPU time

    found = sorted(file.parent.parent.name for file in args.sets.glob(f"*/valid/{ANNOTATIONS}"))
    sets = args.only or found
    if args.forget:
        forget_ours(args)
    for name in args.recipes:
        for data in sets:
            run_missing(name, args.sets / data, args)
    print(table(read_results(args.results), sets))


if __name__ == "__main__":
    main()
