import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.data.dataset import open_split
from detector.evaluation.detections import detect_split
from detector.evaluation.matching import match
from detector.evaluation.results import read_results
from detector.evaluation.scores import score
from detector.evaluation.validation import SCORE_FILES
from detector.runtime.files import write_content
from detector.stored.checkpoint import save_checkpoint
from detector.weights.loading import open_weights
from tests.support import ANNOTATIONS, ROOT, SHARED, coco_figures, edit_json, needs_shared


def write(boxes, results, images=(1,), categories=(1, 2)):
    """`boxes` are (image, category, box, crowd), and `results` are (image, category, box, score)."""
    truth = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 400, "height": 400} for i in images],
        "categories": [{"id": c, "name": f"class {c}"} for c in categories],
        "annotations": [
            {"id": n, "image_id": i, "category_id": c, "bbox": box, "area": 0.8 * box[2] * box[3], "iscrowd": crowd}
            for n, (i, c, box, crowd) in enumerate(boxes, 1)
        ],
    }
    Path("truth.json").write_text(json.dumps(truth))
    keys = ("image_id", "category_id", "bbox", "score")
    Path("results.json").write_text(json.dumps([dict(zip(keys, result, strict=True)) for result in results]))


def scored(out=None):
    return detector.validate(data="truth.json", predictions="results.json", out=out)


@needs_shared
def test_cocoapis_own_sample(cli):
    truth, results = (SHARED / f"cocoeval/instances_val2014_{end}.json" for end in ("100", "fakebbox100_results"))
    found = cli("val", "--data", truth, "--predictions", results, "--json").json
    wanted = (
        "0.504581 0.696973 0.572982 0.585626 0.519400 0.501398 0.386813 0.593680 0.595353 0.639811 0.566421 0.564291"
    )
    assert [f"{value:.6f}" for value in list(found.values())[:12]] == wanted.split()


@pytest.mark.parametrize("seed", range(6))
def test_equal_to_pycocotools(seed):
    """With crowds, tied scores, empty boxes, over 100 detections an image, and ids out of order."""
    random = np.random.default_rng(seed)
    images, categories = random.permutation(50)[:6].tolist(), [0, 3, 90, 91]
    boxes, results = [], []
    for _ in range(60):
        box = [*random.integers(0, 200, 2).tolist(), *random.integers(0, (30, 200)[seed % 2], 2).tolist()]
        image, category = images[random.integers(5)], categories[random.integers(3)]
        boxes.append((image, category, box, int(random.random() < 0.1)))
        for _ in range(random.choice([0, 1, 2, 110], p=[0.2, 0.5, 0.25, 0.05])):
            results.append((image, category, np.abs(box + random.normal(0, 2, 4)).tolist(), round(random.random(), 1)))
    write(boxes, [*results, (images[5], 91, [1, 1, 9, 9], 0.5)], images, categories)
    figures, precision = coco_figures("truth.json", "results.json")
    ours = detector.validate(data="truth.json", predictions="results.json")
    np.testing.assert_allclose(list(ours.figures().values()), figures, atol=1e-9)
    np.testing.assert_allclose([row.ap for row in ours.per_class], precision[..., 0, 2].mean((0, 1)), atol=1e-9)


def test_annotation_zero_can_be_matched():
    write([(1, 1, [10, 10, 50, 50], 0)], [(1, 1, [10, 10, 50, 50], 0.9)])
    edit_json(Path("truth.json"), lambda coco: coco["annotations"][0].update(id=0))
    assert scored().ap == pytest.approx(1)


def test_no_detections_score_zero():
    write([(1, 1, [10, 10, 50, 50], 0)], [])
    scores = scored("out")
    assert (scores.ap, scores.ar100, scores.ap_medium, scores.ap_small, scores.best_conf) == (0, 0, 0, -1, None)


@pytest.mark.usefixtures("no_plots")
def test_f1_and_confusion_of_a_worked_example():
    a, b, c, crowd = [0, 0, 50, 50], [100, 0, 50, 50], [200, 0, 50, 50], [0, 200, 150, 150]
    boxes = [(1, 1, a, 0), (1, 1, b, 0), (1, 2, c, 0), (1, 1, crowd, 1)]
    in_crowd, stray = [10, 210, 30, 30], [300, 300, 20, 20]
    write(boxes, [(1, 1, a, 0.9), (1, 1, in_crowd, 0.85), (1, 1, c, 0.8), (1, 1, b, 0.7), (1, 2, stray, 0.2)])
    scores = scored("out")
    assert (scores.best_conf, scores.best_f1) == (0.7, pytest.approx(2 / 3))
    assert json.loads(Path("out/scores.json").read_text())["confusion"] == [[2, 0, 0], [1, 0, 0], [0, 0, 0]]


def test_the_conf_shown_keeps_the_detection_that_set_it(cli, monkeypatch):
    figures = []
    monkeypatch.setattr("detector.evaluation.validation.render", lambda figure: figures.append(figure) or b"")
    write([(1, 1, [10, 10, 50, 50], 0)], [(1, 1, [10, 10, 50, 50], 0.4518)])
    assert "--conf 0.451" in cli("val", "--data", "truth.json", "--predictions", "results.json", "--out", "out").out
    curves, _, confusion = figures
    assert curves.axes[1].get_legend().get_texts()[-1].get_text() == "1.000 at 0.451"
    assert confusion.axes[0].get_title() == "Confusion at --conf 0.451 and IoU 0.5"


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ((7, 1, [0, 0, 1, 1], 1), "image_id 7"),
        ((1, 0, [0, 0, 1, 1], 1), "category_id 0"),
        ((1, 1, [0], 1), "four numbers"),
    ],
)
def test_results_that_do_not_fit(cli, result, words):
    write([(1, 1, [10, 10, 50, 50], 0)], [result])
    assert cli("val", "--data", "truth.json", "--predictions", "results.json").refused(words)


def test_saved_predictions_have_the_splits_own_ids(learnt):
    def renumber(coco):
        for record in coco["categories"]:
            record["id"] = 40 - 10 * record["id"]
        for record in coco["annotations"]:
            record["category_id"] = 40 - 10 * record["category_id"]

    Path("labels.json").write_text((learnt.data / "valid" / ANNOTATIONS).read_text())
    Path("data").symlink_to(learnt.data / "valid")
    edit_json(Path("labels.json"), renumber)
    ours = detector.validate(data="labels.json", weights=learnt.weights, save_predictions="saved.json")
    assert ours.ap == pytest.approx(detector.validate(data=learnt.data, weights=learnt.weights).ap)
    np.testing.assert_allclose(list(ours.figures().values()), coco_figures("labels.json", "saved.json")[0], atol=1e-9)
    with pytest.raises(detector.UserError, match="would be overwritten"):
        detector.validate(data="labels.json", weights=learnt.weights, save_predictions="labels.json")


def grid(count):
    return [[20 * (number % 20), 20 * (number // 20), 12, 12] for number in range(count)]


def test_a_crowd_lifts_cocos_maximum_and_the_flag_overrides_that(cli):
    write([(1, 1, box, 0) for box in grid(400)], [(1, 1, box, 0.9) for box in grid(400)], categories=[1])
    val = ["val", "--data", "truth.json", "--predictions", "results.json", "--json"]
    lifted = cli(*val)
    assert [lifted.json[key] for key in ("ap", "ar100", "ar_max_det", "max_det")] == pytest.approx([1, 0.25, 1, 1200])
    assert "400 objects of one class" in lifted.err and "leaves out" not in lifted.err
    limited = cli(*val, "--max-det", 100)
    assert limited.json["ap"] == pytest.approx(26 / 101) and "leaves out 300 right ones" in limited.err
    assert cli(*val, "--max-det", 1000).err == ""
    assert cli(*val, "--max-det", 4).json["ar100"] == pytest.approx(0.01)


def test_a_hundred_objects_of_each_class_keep_cocos_maximum():
    boxes = [(1, 1 + number % 2, box, 0) for number, box in enumerate(grid(200))]
    write(boxes, [(*box[:3], 0.9) for box in boxes])
    assert scored().max_det == 100


def test_a_distractor_excuses_only_a_detection_that_matches_it():
    person, statue, in_statue = [0, 0, 50, 50], [100, 100, 100, 100], [110, 110, 20, 20]
    write([(1, 1, person, 0), (1, 1, statue, 1)], [(1, 1, statue, 0.9), (1, 1, in_statue, 0.8), (1, 1, person, 0.7)])
    split, classes = open_split("truth.json", labels_only=True)
    detections = read_results(Path("results.json"), split, classes)
    assert score(split, classes, detections).ap == pytest.approx(1)
    split = replace(split, objects=replace(split.objects, distractor=split.objects.crowd))
    assert score(split, classes, detections).ap == pytest.approx(0.5)
    assert match(split, detections).counts.tolist() == [False, True, True]


def test_a_maximum_that_only_drops_wrong_guesses_is_not_mentioned(caplog):
    write([(1, 1, grid(1)[0], 0)], [(1, 1, box, 1 / (1 + n)) for n, box in enumerate(grid(300))], categories=[1])
    assert detector.validate(data="truth.json", predictions="results.json").ap == pytest.approx(1)
    assert not caplog.records


def test_a_model_with_fewer_rows_than_objects_gets_more(cli, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/1/data", "data")
    box = {"image_id": 1, "category_id": 1}
    crowd = [box | {"id": number, "bbox": [number / 10, 1, 9, 9]} for number in range(1, 9)]
    edit_json(Path("data/valid", ANNOTATIONS), lambda coco: coco.update(annotations=crowd))
    checkpoint = open_weights(ROOT / "tests/stored/1/run/last.safetensors")
    save_checkpoint(Path("five.safetensors"), replace(checkpoint, card=checkpoint.card.with_options(max_det=5)))
    maxima = []
    monkeypatch.setattr(
        "detector.evaluation.validation.detect_split",
        lambda pipeline, *rest: maxima.append(pipeline.max_det) or detect_split(pipeline, *rest),
    )
    val = ["val", "--data", "data", "--weights", "five.safetensors"]
    assert "up to 100 detections" in cli(*val).err
    assert "at most 5 detections" in cli(*val, "--max-det", 5).err
    assert maxima == [100, 5]


@pytest.mark.usefixtures("no_plots")
def test_results_replace_only_what_was_written_and_only_as_a_whole(cli, monkeypatch):
    def contents():
        return {file: file.read_bytes() for file in [Path("saved.json"), *Path("out").glob("[!.]*")]}

    box = [10, 10, 50, 50]
    write([(1, 1, box, 0)], [(1, 1, box, 0.9)])
    val = ["val", "--data", "truth.json", "--predictions", "results.json", "--out", "out"]
    val += ["--save-predictions", "saved.json"]
    assert cli(*val).status == cli(*val).status == 0
    earlier = contents()
    assert {file.name for file in earlier} == {"saved.json", *SCORE_FILES}

    def fill_the_disk(path, content):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_content(path, content)

    write([(1, 1, box, 0)], [(1, 2, box, 0.5)])
    monkeypatch.setattr("detector.runtime.outputs.write_content", fill_the_disk)
    assert cli(*val).status != 0 and contents() == earlier

    Path("truth.json").unlink()  # so a refusal that names another file came before any work
    for file in (Path("out/errors.json"), Path("saved.json")):
        file.write_bytes(earlier[file].replace(b"0.9", b"0.8"))
        assert cli(*val).refused(file.name)
        file.write_bytes(earlier[file])
    assert cli(*val[:5], "--out", "results.json/scores").refused("is a file")


def test_check_keeps_a_users_picture(cli, few):
    assert cli("check", "--data", few, "--out", "out").status == cli("check", "--data", few, "--out", "out").status == 0
    Path("out/val.jpg").write_text("mine")
    assert cli("check", "--data", few, "--out", "out").refused("val.jpg") and Path("out/val.jpg").read_text() == "mine"


def test_json_lines_may_be_utf_16():
    write([(1, 1, [10, 10, 50, 50], 0)], [])
    line = {"file": "1.jpg", "detections": [{"box": [10, 10, 60, 60], "score": 0.01, "name": "class 1"}]}
    Path("lines.txt").write_text(json.dumps(line) + "\r\n", "utf-16")
    assert detector.validate(data="truth.json", predictions="lines.txt").ap == pytest.approx(1)


@pytest.mark.parametrize(
    ("image_shift", "category_shift", "words"),
    [(0, 1, "subtract 1 from each category_id"), (0, -1, "add 1 to each category_id"), (1, 0, "from each image_id")],
)
def test_shifted_ids_are_noticed(cli, image_shift, category_shift, words):
    boxes = [(1 + n % 3, 1 + n % 2, box, 0) for n, box in enumerate(grid(12))]
    results = [(image + image_shift, category + category_shift, box, 0.9) for image, category, box, _ in boxes]
    val = ["val", "--data", "truth.json", "--predictions", "results.json", "--json"]
    write(boxes, results, images=range(5), categories=range(4))
    warned = cli(*val)
    assert warned.json["ap"] == 0 and "shifted by one" in warned.err and words in warned.err
    write(boxes, results, images=[1, 2, 3], categories=[1, 2])
    assert cli(*val).refused(words)
    write(boxes, [(*box[:3], 0.9) for box in boxes], images=range(5), categories=range(4))
    assert "shifted" not in cli(*val).err


def test_a_class_with_no_boxes_is_named(caplog):
    write([(1, 1, [10, 10, 50, 50], 0)], [])
    detector.validate(data="truth.json", predictions="results.json")
    assert "no boxes of class 2" in caplog.text
