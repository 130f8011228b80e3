import json
from pathlib import Path

import pytest
import torch

import detector
from detector.stored.checkpoint import load_checkpoint
from tests.support import ANNOTATIONS, edit_json, flags, torchrun


def test_two_processes_train_resume_and_agree(learnt, data, monkeypatch):
    # Only one image has boxes, so most steps give a rank none. Five validation images do not split evenly.
    edit_json(data / "train" / ANNOTATIONS, lambda coco: coco.update(annotations=coco["annotations"][:2]))
    settings = flags(
        data=data, weights=learnt.weights, epochs=3, batch=2, accumulate=2, mosaic=0, lr=1e-4, device="cpu"
    )
    settings += flags(freeze="backbone", export=False)
    whole = json.loads(torchrun(*settings, "--json").stdout)
    monkeypatch.setenv("STOP", "4")
    torchrun(*settings, "--out", "broken")
    monkeypatch.delenv("STOP")
    torchrun("--resume", "--out", "broken")

    assert [path.name for path in Path("runs").iterdir()] == ["train"]
    assert Path("broken/last.safetensors").read_bytes() == Path(whole["last"]).read_bytes()
    first, second = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert all(torch.equal(first[name], second[name]) for name in first)
    stem = "nodes.stem.block.layer.conv.weight"
    assert torch.equal(second[f"model/{stem}"], load_checkpoint(learnt.weights).tensors[stem])
    logged = json.loads(Path("broken/metrics.jsonl").read_text().splitlines()[-1])
    assert 0.1 < logged["ap"] == pytest.approx(detector.validate(data=data, weights=whole["last"]).ap)
