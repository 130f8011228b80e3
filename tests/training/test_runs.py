import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import detector
from detector.data.demo import generate
from detector.runtime.files import sole_writer
from detector.stored.checkpoint import load_checkpoint
from detector.stored.runs import RunFolder
from detector.training.step import Step
from tests.support import ANNOTATIONS, MINI, QUICK, edit_json, flags, interrupt

SMALL = QUICK | {"model": MINI}
# Dropout, accumulation and changing sizes all have state that a resumed run must get right.
HARD = SMALL | {"epochs": 4, "batch": 3, "accumulate": 2, "imgsz": 160, "val_every": 2, "export": False}
DROPOUT = {"p4": {"type": "window", "dropout": 0.2}}


def rows(folder):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if key != "seconds"} for line in lines]


def outcome(folder):
    return [Path(folder, name).read_bytes() for name in ("last.safetensors", "best.safetensors")], rows(folder)


def test_a_run_learns_and_writes_its_files(learnt):
    scores = json.loads((learnt.out / "scores.json").read_text())
    # With a third of the learning rate it is 0.884. Another seed, in float32, gives 0.937.
    assert scores["ap"] == pytest.approx(0.933, abs=0.025)
    assert scores["ap"] == pytest.approx(max(row.get("ap", 0) for row in rows(learnt.out)))
    names = "last.safetensors best.onnx config.yaml curves.png batch.jpg confusion.png precision_recall.png"
    assert all((learnt.out / name).stat().st_size for name in names.split())
    assert {t.dtype for t in load_checkpoint(learnt.weights).tensors.values()} == {torch.float32, torch.int64}


def test_one_seed_gives_one_result_whatever_the_workers_and_cache(few):
    first = detector.train(data=few, **SMALL)
    second = detector.train(config=first.out / "config.yaml", workers=2, cache=0)
    other = detector.train(data=few, seed=1, **SMALL)
    assert [run.out.as_posix() for run in (first, second, other)] == ["runs/train", "runs/train2", "runs/train3"]
    assert outcome(first.out) == outcome(second.out) != outcome(other.out)


def test_a_resumed_run_ends_like_an_unbroken_one(cli, few, monkeypatch):
    settings = HARD | {"data": few, "attention": DROPOUT, "box_loss": "wiou"}  # which has a running mean
    monkeypatch.setattr("detector.commands.train._score", lambda *_: None)  # its plots take longer than the run
    detector.train(out="whole", **settings)
    interrupt(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt):
        detector.train(out="broken", **settings)
    interrupt(monkeypatch, 5)
    assert cli("train", "--resume", "--out", "broken").status == 130
    assert cli("train", "--resume", "--out", "broken", "--workers", 1).status == 0
    assert outcome("broken") == outcome("whole")


def heed_ctrl_c():
    """A shell's background job ignores SIGINT, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


# It waits before its last step, so that the signal finds it running however slow the test is.
NEVER_ENDING = """
import sys, time
from detector.cli import main
from detector.training.step import Step
step = Step.__call__
def waiting(self, batches, number):
    time.sleep(600 * (number == self.recipe.steps - 1))
    step(self, batches, number)
Step.__call__ = waiting
sys.exit(main(sys.argv[1:]))
"""


def test_signals_and_kills_at_random_moments(few):
    settings = SMALL | {"data": few, "epochs": 40}
    detector.train(out="whole", **settings)
    random = np.random.default_rng(0)
    again = ["train", "--resume", *flags(out="broken", **settings)]
    for sent in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        with subprocess.Popen(
            [sys.executable, "-c", NEVER_ENDING, *again], stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
        ) as child:
            assert any(line.startswith("Epoch") for line in child.stderr)
            time.sleep(random.uniform(0, 0.3))
            child.send_signal(sent)
            rest = child.stderr.read()
        assert child.returncode == (-sent if sent == signal.SIGKILL else 128 + sent)
        assert "Traceback" not in rest and (sent == signal.SIGKILL or "--resume --out broken" in rest)
    detector.train(out="broken", resume=True)
    assert outcome("broken") == outcome("whole")
    assert not list(Path("broken").glob(".partial*"))


def test_a_run_is_not_overwritten_or_changed(cli, data, few):
    detector.train(data=data, out="run", **SMALL)
    before = outcome("run")
    assert cli("train", *flags(data=data, out="run", **SMALL)).refused("already holds a run", "--resume")
    resume = ["train", "--resume", "--out", "run"]
    assert cli(*resume, "--epochs", 3, "--flip", 0).refused("--epochs was 2 and is now 3", "--flip")
    assert cli(*resume, "--attention", "p3=se").refused("--attention")
    assert cli(*resume, "--model", "plain").refused("--model")
    assert cli(*resume, "--weights", "run/last.safetensors").refused("--weights")
    with sole_writer(Path("run")):
        assert cli(*resume).refused("Another process")
    edit_json(data / "train" / ANNOTATIONS, lambda coco: coco["annotations"].pop())
    assert cli(*resume).refused("--data")
    assert cli(*resume, "--data", few, "--model", MINI).status == 0  # the same data in another place
    assert outcome("run") == before


def test_a_users_files_in_the_runs_folder_are_kept(few):
    names = "config.yaml metrics.jsonl batch.jpg curves.png scores.json best.onnx tensorboard/notes.txt"
    files = [Path("exp", name) for name in names.split()]
    Path("exp/tensorboard").mkdir(parents=True)
    for file in files:
        file.write_text("epochs: 1  # mine")
    settings = SMALL | {"epochs": 1, "val_every": 1, "logger": "tensorboard"}
    run = detector.train(data=few, config="exp/config.yaml", out="exp", **settings)
    assert all(file.read_text() == "epochs: 1  # mine" for file in files)
    assert run.scores and run.onnx == Path("exp/best-2.onnx")
    assert all(Path("exp", name).exists() for name in ("config-2.yaml", "metrics-2.jsonl", "curves-2.png"))


def test_files_that_need_their_names_are_not_taken_from_a_user(cli, few, monkeypatch):
    Path("exp").mkdir()
    Path("exp/run.json").write_text("{}")
    assert cli("train", *flags(data=few, out="exp", **SMALL)).refused("run.json", "overwritten")

    interrupt(monkeypatch, 4)
    assert cli("train", *flags(data=few, out="run", **SMALL)).status == 130
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*"))
    assert detector.train(out="copy", resume=True).epochs == len(rows("copy")) == 2
    shutil.copy("copy/best.safetensors", "run")
    assert cli("train", "--resume", "--out", "run").refused("best.safetensors", "overwritten")


def test_a_full_disk_keeps_the_last_checkpoint(cli, few, monkeypatch):
    detector.train(data=few, out="whole", **SMALL)
    interrupt(monkeypatch, 4)
    assert cli("train", *flags(data=few, out="run", **SMALL)).status == 130
    before, limits = outcome("run"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # writes then fail part-way, as on a full disk
    try:
        failed = cli("train", "--resume", "--out", "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failed.status == 1 and "last.safetensors" in failed.err and "--resume" in failed.err
    assert outcome("run") == before
    detector.train(out="run", resume=True)
    assert outcome("run") == outcome("whole")


def test_running_out_of_memory_names_the_settings(cli, few, monkeypatch):
    monkeypatch.setattr(Step, "__call__", lambda *_: torch.empty(2**50))
    failed = cli("train", *flags(data=few, **SMALL))
    assert failed.status == 1 and "--batch (now 4" in failed.err and "--imgsz" in failed.err


def test_a_series_of_non_finite_steps_stops_the_run(cli, few, monkeypatch):
    losses = Step.losses
    monkeypatch.setattr(Step, "losses", lambda *call: {n: (v * float("nan"), w) for n, (v, w) in losses(*call).items()})
    failed = cli("train", *flags(data=few, out="run", **SMALL | {"epochs": 50}))
    assert failed.status == 1 and "--lr" in failed.err
    assert len(rows("run")) < 10 and rows("run")[0]["skipped_steps"] == 3
    assert all(tensor.isfinite().all() for tensor in RunFolder(Path("run")).read_progress().tensors.values())


def test_a_new_loss_is_logged_with_no_other_edit(few, monkeypatch):
    losses = Step.losses
    monkeypatch.setattr(Step, "losses", lambda *call: losses(*call) | {"extra": (torch.tensor(0.25), 1.0)})
    assert [row["extra"] for row in rows(detector.train(data=few, **SMALL).out)] == [0.25, 0.25]


def test_a_config_file_overrides_a_loss_gain(few):
    Path("gains.yaml").write_text("l1_gain: 0")
    (row, _) = rows(detector.train(data=few, config="gains.yaml", **SMALL).out)
    assert row["many_l1"] == row["one_l1"] == 0 < row["many_box"]


def test_early_stopping(few, monkeypatch):
    monkeypatch.setattr("detector.commands.train._score", lambda *_: None)
    still = {"epochs": 20, "lr": 1e-9, "val_every": 1, "patience": 2, "export": False}
    run = detector.train(data=few, **SMALL | still)
    # The images are full from the start, but the rate is down to half only at epoch 14.
    assert run.epochs == max(run.best_epoch, 14) + 2 < 20
    assert detector.train(out=run.out, resume=True).epochs == run.epochs


def test_backgrounds_and_a_batch_larger_than_the_data():
    generate(Path("set"), {"train": 3, "valid": 1})
    edit_json(Path("set/train", ANNOTATIONS), lambda coco: coco.update(annotations=coco["annotations"][:1]))
    for batch in (1, 8):
        run = detector.train(data="set", **SMALL | {"batch": batch})
        assert [row["skipped_steps"] for row in rows(run.out)] == [0, 0]
