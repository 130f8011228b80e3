"""Where the value of attention comes from: fine-tune YOLO11n with its trained attention kept, made afresh and removed.

    python benchmarks/trained_attention.py --sets FOLDER --peer yolo11n.pt

It is one study over the sets, so a second call continues it. All three variants get the same recipe.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from measure import SHARED

import detector
from detector.stored.checkpoint import save_checkpoint
from detector.weights.loading import open_weights

SETS = "aquarium", "safety", "thermal", "teeth"


def save_without_attention(peer: Path, file: Path) -> None:
    """Attention that is added to these weights is new, and starts as the identity."""
    trained = open_weights(peer)
    spec = trained.architecture.spec.model_copy(update={"attention": {}})
    tensors = {name: tensor for name, tensor in trained.tensors.items() if ".attention." not in name}
    card = trained.card.model_copy(update={"pretrained": True})
    architecture = trained.architecture.model_copy(update={"spec": spec})
    save_checkpoint(file, replace(trained, architecture=architecture, tensors=tensors, card=card))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", type=Path, default=SHARED, help="a folder of data sets")
    parser.add_argument("--only", nargs="+", default=SETS, help="the names of the sets to use")
    parser.add_argument("--peer", type=Path, default=SHARED / "ultralytics/yolo11n.pt")
    parser.add_argument("--imgsz", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/trained-attention"))
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    stripped = args.out.absolute() / "without-attention.safetensors"
    if not stripped.exists():
        save_without_attention(args.peer, stripped)
    variants = {
        "removed": {"attention": {"p5": "none"}, "settings": {"weights": stripped}},
        "fresh": {"settings": {"weights": stripped}},
        "kept": {"settings": {"weights": args.peer.absolute()}},
    }
    study = {"model": "yolo11", "variants": variants, "datasets": {name: args.sets / name for name in args.only}}
    report = detector.ablate(study=study, imgsz=args.imgsz, epochs=args.epochs, seeds=args.seeds, out=args.out)
    print(report.page.with_suffix(".md").read_text())


if __name__ == "__main__":
    main()
