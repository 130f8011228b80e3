import json
from dataclasses import replace
from pathlib import Path

import pytest

import detector
from detector.model.spec import change_attention
from detector.stored.checkpoint import load_checkpoint, save_checkpoint


def without_attention(weights, node):
    trained = load_checkpoint(weights)
    spec = change_attention(trained.architecture.spec, {node: "none"}, "test")
    tensors = {name: tensor for name, tensor in trained.tensors.items() if f"nodes.{node}.attention." not in name}
    file = Path(f"without-{node}.safetensors")
    architecture = trained.architecture.model_copy(update={"spec": spec})
    save_checkpoint(file, replace(trained, architecture=architecture, tensors=tensors))
    return file


def test_val_gives_what_a_network_that_is_built_without_the_layer_loses(cli, learnt):
    done = cli("val", "--weights", learnt.weights, "--data", learnt.data, "--out", "out")
    scores = json.loads(Path("out/scores.json").read_text())
    assert [row["layer"].split("/")[0] for row in scores["reliance"]] == ["p3", "p4", "p5", "out5"]
    assert max(row["ap_lost"] for row in scores["reliance"]) > 0.01
    for row in scores["reliance"]:
        stripped = without_attention(learnt.weights, row["layer"].split("/")[0])
        ap = detector.validate(weights=stripped, data=learnt.data).ap
        assert row["ap_lost"] == pytest.approx(scores["ap"] - ap, abs=1e-6)
        assert row["latency_ms"] > 0
        assert row["layer"] in done.out
    assert "Only a study" in done.out


def test_it_is_measured_only_for_weights_and_with_out(learnt):
    assert detector.validate(weights=learnt.weights, data=learnt.data).reliance == []
    assert detector.validate(weights=learnt.onnx, data=learnt.data, out="out").reliance == []
