import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.config.card import Thresholds
from detector.data.dataset import open_split
from detector.evaluation.plots import plot_confusion
from detector.evaluation.resampling import weighted_ap
from detector.evaluation.results import read_results
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.support import ANNOTATIONS, MINI, coco_figures, edit_json, network, save

NAME = "</script><b>&"

pytestmark = pytest.mark.usefixtures("no_plots")


def write_results(truth, seed):
    """Each object gets a few noisy guesses, some of the wrong class."""
    random, results = np.random.default_rng(seed), []
    for box in json.loads(truth.read_text())["annotations"]:
        for _ in range(random.integers(4)):
            label = box["category_id"] if random.random() < 0.8 else int(random.integers(1, 4))
            moved = np.abs(box["bbox"] + random.normal(0, random.choice([1, 4, 25]), 4)).tolist()
            results.append({"image_id": box["image_id"], "category_id": label, "bbox": moved, "score": random.random()})
    Path("found.json").write_text(json.dumps(results))


@pytest.mark.parametrize("conf", [0.2, 0.6])
def test_counts_precision_and_recall_are_pycocotools_matching(data, conf):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = data / "train" / ANNOTATIONS
    edit_json(truth, lambda coco: coco["categories"][0].update(name=NAME))
    write_results(truth, 0)
    scores = detector.validate(data=data, split="train", predictions="found.json", conf=conf, out="out")
    evaluator = COCOeval(coco := COCO(truth), coco.loadRes("found.json"), "bbox")
    evaluator.evaluate()
    hits, false, missed = Counter(), Counter(), Counter()
    for cell in (own for own in evaluator.evalImgs if own and own["aRng"] == evaluator.params.areaRng[0]):
        matched = cell["dtMatches"][0][np.array(cell["dtScores"]) >= conf] > 0
        hits[cell["image_id"]] += matched.sum()
        false[cell["image_id"]] += (~matched).sum()
        missed[cell["image_id"]] += len(cell["gtIds"]) - matched.sum()
    images = json.loads(Path("out/errors.json").read_text())["images"]
    assert {own["image_id"]: (own["missed"], own["false"]) for own in images} == {
        n: (missed[n], false[n]) for n in hits
    }
    assert (np.diff([own["missed"] + own["false"] for own in images]) <= 0).all()
    found = hits.total()
    assert (scores.precision, scores.recall) == pytest.approx([found / (found + c.total()) for c in (false, missed)])
    half = scores.for_recall[0]
    assert detector.validate(data=data, split="train", predictions="found.json", conf=half["conf"]).recall >= 0.5
    page = Path("out/errors.html").read_text()
    assert NAME not in page and page.count("data:image/jpeg") == 12 and not re.search(r"(src|href)=.?http", page)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("wrong_class", {"category_id": 2}),
        ("poor_box", {"bbox": [10, 10, 20, 8]}),
        ("miss", None),
        ("duplicate", {"bbox": [50, 10, 20, 20]}),
        ("background", {"bbox": [100, 100, 20, 20]}),
    ],
)
def test_each_kind_is_told_apart_and_priced(data, kind, change):
    boxes = [{"image_id": 1, "category_id": 1, "bbox": [x, 10, 20, 20], "score": 0.9 - x / 1000} for x in (10, 50, 90)]
    edit_json(data / "valid" / ANNOTATIONS, lambda coco: coco.update(annotations=boxes))
    wrong = [boxes[0] | change | {"score": 0.83}] if change else []
    Path("found.json").write_text(json.dumps(boxes[kind not in ("duplicate", "background") :] + wrong))
    scores = detector.validate(data=data, predictions="found.json", conf=0.5, out="out")
    errors = json.loads(Path("out/errors.json").read_text())
    assert {name for name, count in errors["counts"].items() if count} == {kind} - {"miss"}
    assert scores.ap50 < 1 and errors["costs"] == pytest.approx(
        dict.fromkeys(errors["costs"], 0) | {kind: 1 - scores.ap50}
    )


def test_wrong_and_missing_labels_are_suspected(data):
    truth = data / "train" / ANNOTATIONS
    boxes = json.loads(truth.read_text())["annotations"]
    Path("found.json").write_text(json.dumps([box | {"score": 0.9} for box in boxes]))

    def spoil(coco):
        coco["annotations"][3]["category_id"] = boxes[3]["category_id"] % 3 + 1
        del coco["annotations"][9]

    edit_json(truth, spoil)
    detector.validate(data=data, split="train", predictions="found.json", out="out")
    suspects = json.loads(Path("out/errors.json").read_text())["suspects"]
    assert {own["kind"]: own["bbox"] for own in suspects} == {
        "wrong_class": boxes[3]["bbox"],
        "missing": boxes[9]["bbox"],
    }
    assert len(suspects) == 2


def test_a_resampling_scores_as_pycocotools_scores_the_repeated_images(few):
    truth, weights = few / "train" / ANNOTATIONS, np.array([2, 0, 1, 3, 0, 1, 1, 0, 2, 1, 0, 1])
    write_results(truth, 1)
    coco, results = json.loads(truth.read_text()), json.loads(Path("found.json").read_text())

    def repeated(records, key):
        return [own | {key: own[key] + 100 * copy} for own in records for copy in range(weights[own[key] - 1])]

    coco["images"] = repeated(coco["images"], "id")
    coco["annotations"] = [own | {"id": n} for n, own in enumerate(repeated(coco["annotations"], "image_id"), 1)]
    Path("truth.json").write_text(json.dumps(coco))
    Path("repeated.json").write_text(json.dumps(repeated(results, "image_id")))
    split, classes = open_split(few, "train")
    (found,) = weighted_ap(split, 3, read_results(Path("found.json"), split, classes), weights[None], 100)
    assert [found.mean(), found[0], found[5]] == pytest.approx(coco_figures("truth.json", "repeated.json")[0][:3])


@pytest.mark.parametrize("seed", range(3))
def test_the_confusion_matrix_has_the_totals_of_the_error_page(data, seed):
    truth = data / "train" / ANNOTATIONS
    write_results(truth, seed)

    def add_crowds(coco):
        """Over whole images, so that a detection of the wrong class can lie in a crowd of its own."""
        crowd = {"category_id": 1, "bbox": [0, 0, 999, 999], "iscrowd": 1}
        coco["annotations"] += [crowd | {"id": 1000 + image, "image_id": image} for image in range(1, 9)]

    edit_json(truth, add_crowds)
    scores = detector.validate(data=data, split="train", predictions="found.json", conf=0.3, out="out")
    matrix = np.array(json.loads(Path("out/scores.json").read_text())["confusion"])
    totals = json.loads(Path("out/errors.json").read_text())["totals"]
    hits = matrix.trace()
    assert totals == {"hits": hits, "missed": matrix[:-1].sum() - hits, "false": matrix[:, :-1].sum() - hits}
    assert scores.false_alarms == totals["false"]
    caption = plot_confusion(matrix, ["a", "b", "c"], 0.3).get_supxlabel()
    assert re.search(rf"{hits} hits.*\n{totals['missed']} missed.*\n{totals['false']} false", caption)


def test_the_page_names_the_classes_that_predict_finds_more_of(few):
    thresholds = Thresholds(overall=0.5, by_class={"square": 0.06})
    weights = save(network(MINI), Path("w.safetensors"), thresholds=thresholds)
    detector.validate(weights=weights, data=few, conf=0.5, out="out")
    assert "a lower threshold for square (0.06)." in Path("out/errors.html").read_text()


def test_weights_are_judged_at_their_stored_thresholds_as_predict_uses_them(cli, learnt):
    stored = {"circle": 0.03, "square": 0.3, "triangle": 0.7}
    checkpoint = load_checkpoint(learnt.weights)
    card = checkpoint.card.model_copy(update={"thresholds": Thresholds(by_class=stored)})
    save_checkpoint(Path("w.safetensors"), replace(checkpoint, card=card))
    assert cli("predict", "--weights", "w.safetensors", "--source", learnt.data / "valid", "--out", "p").status == 0
    predicted = detector.validate(data=learnt.data, predictions="p/predictions.jsonl", conf=0)

    shown = cli("val", "--weights", "w.safetensors", "--data", learnt.data, "--out", "out").out
    scores = json.loads(Path("out/scores.json").read_text())
    assert "each class's stored threshold" in shown
    assert (scores["conf"], scores["conf_source"]) == (None, "weights")
    assert {row["name"]: row["conf"] for row in scores["per_class"]} == stored
    for ours, reference in zip([scores, *scores["per_class"]], [predicted, *predicted.per_class], strict=True):
        assert ours["precision"] == pytest.approx(reference.precision)
        assert ours["recall"] == pytest.approx(reference.recall)
    totals = json.loads(Path("out/errors.json").read_text())["totals"]
    assert totals["false"] == predicted.false_alarms
    assert totals["hits"] == np.trace(scores["confusion"])
    assert totals["hits"] / (totals["hits"] + totals["missed"]) == pytest.approx(predicted.recall)
