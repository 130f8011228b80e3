import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from benchmarks.compare import CLASSES, make_world
from detector.evaluation.comparison import differences
from detector.evaluation.resampling import resampled_half_width
from detector.evaluation.scores import score
from detector.ops.categories import Category
from detector.runtime.timing import Timing
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.evaluation.test_scores import write
from tests.support import ANNOTATIONS, MINI, coco_figures, flags, network, save


def test_weights_their_export_and_saved_predictions(cli, learnt):
    detector.validate(data=learnt.data, weights=learnt.weights, save_predictions="all.json")
    worse = Path("<b>half.json")
    worse.write_text(json.dumps([row for row in json.loads(Path("all.json").read_text()) if row["image_id"] % 2]))
    arguments = ["--weights", learnt.weights, learnt.onnx, "--predictions", worse, "--data", learnt.data]
    result = cli("compare", *arguments, "--json").json
    first, exported, half = result["models"]
    assert [model["verdict"] for model in result["models"]] == ["baseline", "unclear", "worse"]
    assert abs(exported["delta"]) < 5e-4 and (first["runtime"], exported["runtime"]) == ("PyTorch", "ONNX Runtime")
    assert first["latency_ms"] > 0 and half["latency_ms"] is None
    assert half["ap"] == pytest.approx(coco_figures(learnt.data / "valid" / ANNOTATIONS, worse)[0][0])
    assert half["interval"][0] < half["ap"] - first["ap"] == half["delta"] < half["interval"][1] < 0
    page = Path(result["page"]).read_text()
    assert "noise between seeds" in page and "<b>" not in page and 'class="miss"' in page
    even_ids = json.loads((learnt.data / "valid" / ANNOTATIONS).read_text())["images"]
    worst = page.split("<h3>")[1].partition("<")[0]
    assert worst in {image["file_name"] for image in even_ids if image["id"] % 2 == 0}


def test_of_one_split_no_model_is_scored_on_what_another_has_seen(learnt):
    shutil.copytree(learnt.data / "train", "all/seen")
    shutil.copytree(learnt.data / "valid", "all/new")
    both = {"images": [], "annotations": []}
    for shift, name in ((0, "seen"), (10_000, "new")):
        coco = json.loads(Path("all", name, ANNOTATIONS).read_text())
        Path("all", name, ANNOTATIONS).unlink()
        both["categories"] = coco["categories"]
        both["images"] += [i | {"id": i["id"] + shift, "file_name": f"{name}/{i['file_name']}"} for i in coco["images"]]
        both["annotations"] += [
            a | {"id": a["id"] + shift, "image_id": a["image_id"] + shift} for a in coco["annotations"]
        ]
    Path("all", ANNOTATIONS).write_text(json.dumps(both))
    stranger = Path(__file__).parent.parent / "stored/2/model.onnx"
    result = detector.compare(weights=[stranger, learnt.onnx], data=Path("all", ANNOTATIONS))
    assert result.left_out >= 128 and result.images + result.left_out == 160 and result.models[1].verdict == "better"


def test_a_clips_frames_count_as_one():
    def width(clip_frames):
        split, detections = make_world(0, 40 * clip_frames, clip_frames)
        _, second = differences(split, detections, [score(split, CLASSES, rows) for rows in detections])
        low, high = second.overall.interval
        return high - low

    assert width(clip_frames=9) == pytest.approx(width(clip_frames=1), rel=0.25)


def test_an_interval_allows_for_the_noise_of_its_own_resamplings():
    random, covered = np.random.default_rng(0), 0
    for values in random.standard_normal((4000, 30)):
        means = random.choice(values, (6, 30)).mean(1)
        covered += abs(values.mean()) <= resampled_half_width(means, 1, groups=30)
    assert covered / 4000 == pytest.approx(0.95, abs=0.012)


def test_models_that_learnt_nothing_get_no_verdict_and_their_timings_have_a_spread(cli, few, monkeypatch):
    monkeypatch.setattr("detector.commands.compare.time_in_turn", lambda *_, **__: [Timing(6.4, 16), Timing(6.2, 14)])
    weights = [save(network(MINI, seed=seed), Path(f"{seed}.safetensors")) for seed in (0, 1)]
    done = cli("compare", "--weights", *weights, "--data", few, "--out", "out")
    _, second = json.loads(Path("out/compare.json").read_text())["models"]
    assert second["verdict"] is None
    assert (second["latency_ms"], second["latency_high_ms"]) == (6.2, 14)
    assert "No verdict" in done.out
    assert "1.safetensors overlap" in done.out


def test_one_model_is_refused(cli, learnt):
    assert cli("compare", *flags(weights=learnt.onnx, data=learnt.data)).refused("at least two")


def write_models():
    """The second has a class that the first lacks, and finds fewer of class 1. Class 4 is in two images."""
    random = np.random.default_rng(0)
    boxes = [(image, label, [100 * label, 0, 50, 50], 0) for image in range(1, 41) for label in (1, 2, 3)]
    boxes += [(image, 4, [0, 200, 50, 50], 0) for image in (1, 2)]
    found = [(image, label, box, random.random()) for image, label, box, _ in boxes]
    models = {
        "old.json": [row for row in found if row[1] != 3 and row[:2] != (1, 4)],
        "new.json": [row for row in found if row[1] != 1 or row[0] % 2],
    }
    for name, results in models.items():
        write(boxes, results, images=range(1, 41), categories=range(1, 6))
        Path("results.json").rename(name)
    return ["compare", "--data", "truth.json", "--predictions", *models, "--out", "out"]


def test_a_new_class_does_not_hide_one_that_fell(cli):
    done = cli(*write_models())
    old, new = json.loads(Path("out/compare.json").read_text())["models"]
    before, after = (coco_figures("truth.json", name)[1][..., 0, 2].mean((0, 1)) for name in ("old.json", "new.json"))
    gains = (after - before)[:4]
    assert new["verdict"] == "better"
    assert [row["delta"] for row in new["per_class"]] == pytest.approx(gains)
    assert [row["verdict"] for row in new["per_class"]] == ["worse", "unclear", "better", None]
    assert [row["known"] for row in old["per_class"]] == [True, True, False, True]
    assert new["shared"]["names"] == ["class 1", "class 2", "class 4"]
    assert new["shared"]["delta"] == pytest.approx(gains[[0, 1, 3]].mean())
    assert new["shared"]["verdict"] == "unclear"
    for text in (done.out, Path("out/compare.html").read_text()):
        assert "new.json knows class 3, which the baseline lacks. On the 3 classes that both know" in text
        assert "new.json is worse than the baseline on class 1 (-49.5)." in text
    assert re.search(r'<text class="miss"[^>]*>class 3</text>', Path("out/compare.html").read_text())
    assert done.err.count("has no boxes of class 5") == 1


def test_warnings_and_errors_name_their_model(cli, data):
    first = save(network(MINI), Path("first.safetensors"))
    checkpoint = load_checkpoint(first)
    for name, names in {"fewer": ["circle", "square", "cube"], "other": ["a", "b", "c"]}.items():
        card = checkpoint.card.model_copy(update={"classes": [Category(*row) for row in enumerate(names)]})
        save_checkpoint(Path(f"{name}.safetensors"), replace(checkpoint, card=card))
    arguments = ["compare", "--data", data, "--weights", first, "fewer.safetensors", "other.safetensors"]
    done = cli(*arguments)
    assert "Warning: fewer.safetensors: The model has no class named triangle" in done.err
    assert done.refused("Error: other.safetensors: The model's classes")
    assert "fewer.safetensors" not in cli("val", "--data", data, "--weights", "fewer.safetensors").err
