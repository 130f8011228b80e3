"""Compare the input size that `train` chooses with fixed sizes, at equal epochs.

    python benchmarks/sizes.py --sets FOLDER

AP is pycocotools' on `valid`, from the last epoch. A second call makes only the runs that are missing in --out.
"""

import argparse
from pathlib import Path

from measure import SHARED, markdown_table, train_and_score

SETS = "aquarium", "bccd", "safety", "teeth", "thermal"


def row(data: Path, args: argparse.Namespace) -> list[str]:
    settings = {"epochs": args.epochs, "val_every": 0}
    chosen = train_and_score(data, args.out / f"{data.name}-chosen", **settings)
    runs = {chosen["imgsz"]: chosen}
    for size in args.sizes:
        if size not in runs:
            runs[size] = train_and_score(data, args.out / f"{data.name}-{size}", **settings, imgsz=size)
    aps = [f"{runs[size]['ap']:.1f}" for size in args.sizes]
    return [f"`{data.name}`", *aps, str(chosen["imgsz"]), f"{chosen['ap']:.1f}"]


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
