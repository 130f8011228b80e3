"""Compare the input size that `train` chooses with fixed sizes, at equal epochs.

    python benchmarks/sizes.py --sets FOLDER

AP is pycocotools' on `valid`, from the last epoch. A second call makes only the runs that are missing in --out.
"""

import argparse
import json
from pathlib import Path

from measure import OURS, SHARED, flags, markdown_table, score_once, train_once

SETS = "aquarium", "bccd", "safety", "teeth", "thermal"


def train_and_score(data: Path, folder: Path, **settings: int) -> float:
    train_once([*OURS, "train", *flags(data=data, model="pretrained", val_every=0, **settings)], folder)
    validate = [*OURS, "val", "--weights", folder / "last.safetensors", "--save-predictions"]
    return score_once(validate, folder / "results.json", data)


def row(data: Path, args: argparse.Namespace) -> list[str]:
    chosen_run = args.out / f"{data.name}-chosen"
    chosen_ap = train_and_score(data, chosen_run, epochs=args.epochs)
    chosen_size = json.loads((chosen_run / "run.json").read_text())["plan"]["imgsz"]["value"]
    aps = {chosen_size: chosen_ap}
    for size in args.sizes:
        if size not in aps:
            aps[size] = train_and_score(data, args.out / f"{data.name}-{size}", epochs=args.epochs, imgsz=size)
    return [f"`{data.name}`", *(f"{aps[size]:.1f}" for size in args.sizes), str(chosen_size), f"{chosen_ap:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", type=Path, default=SHARED, help="a folder of data sets")
    parser.add_argument("--only", nargs="+", default=SETS, help="the names of the sets to use")
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 448, 640])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/sizes"))
    args = parser.parse_args()

    header = ["Data", *(f"AP at {size} px" for size in args.sizes), "Chosen size", "Its AP"]
    rows = [row(args.sets / name, args) for name in args.only]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
