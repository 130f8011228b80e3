"""Give 5% of the validation labels a wrong class, and see how many of them `val` suspects."""

import argparse
import json
import random
import tempfile
from pathlib import Path

from measure import SHARED, report

import detector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--labels", type=Path, default=SHARED / "bccd/valid/_annotations.coco.json")
    args, rounds = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        found, spoilt = Path(name, "found.json"), Path(name, "spoilt.json")
        detector.validate(weights=args.weights, data=args.labels, save_predictions=found)
        for seed in range(3):
            coco, draw = json.loads(args.labels.read_bytes()), random.Random(seed)
            chosen = draw.sample(coco["annotations"], round(0.05 * len(coco["annotations"])))
            for box in chosen:
                box["category_id"] = draw.choice([c["id"] for c in coco["categories"] if c["id"] != box["category_id"]])
            spoilt.write_text(json.dumps(coco))
            detector.validate(predictions=found, data=spoilt, out=name)
            suspects = json.loads(Path(name, "errors.json").read_text())["suspects"]
            listed = [(own["image_id"], own["bbox"]) for own in suspects]
            caught = sum((box["image_id"], [round(x, 2) for x in box["bbox"]]) in listed for box in chosen)
            rounds.append({"spoilt": len(chosen), "caught": caught, "suspects": len(suspects)})
    report({"rounds": rounds})


if __name__ == "__main__":
    main()
