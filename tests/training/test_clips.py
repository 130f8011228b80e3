import json
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.media.images import read_image
from detector.model.memory import Stills
from detector.training.objective import Objective
from tests.inference.helpers import script
from tests.support import (
    ANNOTATIONS,
    CLASSES,
    MINI,
    QUICK,
    edit_json,
    flags,
    interrupt,
    liven,
    network,
    planned,
    save,
    torchrun,
    write_video,
)

VIDEO = QUICK | {"model": MINI, "attention": "p5=temporal", "batch": 8}


def test_clip_training_repeats_and_resumes(clips, monkeypatch):
    whole = detector.train(data=clips, **VIDEO)
    interrupt(monkeypatch, 4)
    with pytest.raises(KeyboardInterrupt):
        detector.train(data=clips, out="broken", workers=2, **VIDEO)
    assert detector.train(out="broken", resume=True).last.read_bytes() == whole.last.read_bytes()


@pytest.mark.parametrize(("share", "still_epochs"), [(0.35, 2), (0, 2), (0.7, 1), (1, 0)])
def test_single_frames_come_before_clips(clips, monkeypatch, share, still_epochs):
    steps, losses = [], Objective.losses

    def watched(objective, outputs, batch):
        steps.append((isinstance(objective.clips, Stills), batch.images))
        return losses(objective, outputs, batch)

    monkeypatch.setattr(Objective, "losses", watched)
    settings = VIDEO | {"data": clips, "epochs": 3, "clip_share": share, "val_every": 0}
    detector.train(**settings)
    detector.train(**settings | {"attention": {}})
    with_memory, without = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    wanted = [number // (len(without) // 3) < still_epochs for number in range(len(without))]
    assert [still for still, _ in with_memory] == wanted
    assert [own.equal(other) for (_, own), (_, other) in zip(with_memory, without, strict=True)] == wanted


@pytest.mark.parametrize(("epochs", "pretrained", "held"), [(2, False, True), (1, True, True), (1, False, False)])
def test_clips_leave_learnt_batchnorm_statistics_alone(clips, monkeypatch, epochs, pretrained, held):
    means, losses = [], Objective.losses

    def watched(objective, outputs, batch):
        means.append({name: x.clone() for name, x in objective.model.named_buffers() if name.endswith("running_mean")})
        return losses(objective, outputs, batch)

    monkeypatch.setattr(Objective, "losses", watched)
    weights = save(network(MINI), Path("w.safetensors")) if pretrained else None
    detector.train(data=clips, weights=weights, **VIDEO | {"epochs": epochs})
    changing = {name for name, mean in means[-1].items() if not mean.equal(means[-2][name])}
    trained = {name for name in means[-1] if "one2one.boxes" not in name}
    assert changing and changing == {name for name in trained if "as_temporal" in name or not held}


def test_clip_training_under_torchrun(clips, learnt):
    settings = flags(data=clips, weights=learnt.weights, attention="p5=temporal", epochs=1, batch=8, device="cpu")
    done = json.loads(torchrun(*settings, "--export", "false", "--json").stdout)
    logged = json.loads(Path(done["out"], "metrics.jsonl").read_text().splitlines()[-1])
    assert logged["ar100"] == pytest.approx(done["scores"]["ar100"]) and logged["ar100"] > 0


def test_mistakes(cli, few, clips):
    assert cli("train", *flags(data=few, **VIDEO)).refused("no videos", "video_id")
    assert cli("train", *flags(data=clips, **VIDEO | {"batch": 6})).refused("clips of 4", "Use 8")


def test_the_video_study_shows_all_variants_the_same_frames(clips):
    recipes = [own.setup.record.recipe for own in planned(study="video", data=clips, epochs=2).values()]
    assert [recipe.clip_frames for recipe in recipes] == [1, 4, 4]
    assert len({(recipe.batch, recipe.steps) for recipe in recipes}) == 1


def test_every_way_through_a_video_agrees(cli, clips):
    weights = save(liven(network(MINI, {"p4": "temporal", "p5": "temporal"}), 128), Path("w.safetensors"), 128)
    edit_json(clips / "valid" / ANNOTATIONS, lambda coco: coco.update(categories=[own._asdict() for own in CLASSES]))
    file = detector.export(weights=weights).file
    frames = [read_image(path) for path in sorted((clips / "valid").glob("*.png"))]
    long = (frames * 4)[:50]
    wanted = list(detector.load(weights).stream(long, conf=0))
    for found, own in zip(detector.load(file).stream(long, conf=0), wanted, strict=True):
        np.testing.assert_allclose(found.scores[:20], own.scores[:20], rtol=1e-3)

    # Both commands forget the first video as the second begins.
    second = [own.scores[0] for own in detector.load(weights).stream(frames[8:], conf=0)]
    assert second[0] != pytest.approx(wanted[8].scores[0], rel=1e-3)
    videos = [write_video("a.mkv", frames[:8]), write_video("b.mkv", frames[8:])]
    lines = cli("predict", "--weights", file, "--conf", 0, "--draw", "false", "--json", "--source", *videos).out
    assert [json.loads(line)["detections"][0]["score"] for line in lines.splitlines()[8:]] == pytest.approx(
        second, 1e-3
    )
    detector.validate(weights=weights, data=clips, save_predictions="found.json")
    results = json.loads(Path("found.json").read_text())
    assert [max(own["score"] for own in results if own["image_id"] == n) for n in range(9, 17)] == pytest.approx(second)

    edits = {">= lowest_scores[": ">= 0 * lowest_scores[", "round(3)": "round(9)"}
    printed = script("stream_onnx.py", file, "b.mkv", edits=edits).splitlines()
    assert [json.loads(line)[0][4] for line in printed] == pytest.approx(second, rel=1e-3)

    write_video("c.mkv", frames[:2])
    assert cli("predict", "--weights", weights, "--source", "c.mkv", "--attention-maps", "--out", "maps").status == 0
    assert Path("maps/c_000001.p5-temporal.png").exists()
