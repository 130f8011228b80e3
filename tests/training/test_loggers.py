import json
import subprocess
from pathlib import Path

import pytest

import detector
from detector.training import loggers
from tests.support import MINI, QUICK, command, flags

SHORT = QUICK | {"model": MINI, "epochs": 3}


def test_the_records_hold_the_metrics_after_a_kill_and_a_resume(few, monkeypatch):
    import mlflow
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{Path('mlflow.db').absolute()}")
    settings = SHORT | {"data": few, "out": "run", "epochs": 12, "val_every": 6, "export": False}
    arguments = command("train", *flags(**settings), "--logger", "tensorboard", "mlflow")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("Epoch 3/") for line in child.stderr)
        child.kill()
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) < 12
    detector.train(out="run", resume=True)

    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    events, client = EventAccumulator("run/tensorboard").Reload(), mlflow.MlflowClient(store)
    (run,) = client.search_runs(client.get_experiment_by_name("detector").experiment_id)
    for key in rows[-1].keys() - {"epoch"}:
        wanted = [value for row in rows if key in row for value in (row["epoch"], row[key])]
        for record in (events.Scalars(key), client.get_metric_history(run.info.run_id, key)):
            assert [value for own in record for value in (own.step, own.value)] == pytest.approx(wanted), key
    assert (run.info.status, run.data.params["epochs"]) == ("FINISHED", "12") and "curves" in events.Tags()["images"]
    assert "curves.png" in [own.path for own in client.list_artifacts(run.info.run_id)]


def test_weights_and_biases_offline(few, monkeypatch, tmp_path):
    for name in ("CONFIG", "DATA", "CACHE"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    done = subprocess.run(command("train", *flags(data=few, out="run", logger="wandb", **SHORT)), capture_output=True)
    (record,) = Path("run/wandb").glob("offline-*/*.wandb")
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert (
        not done.returncode and b"failed" not in done.stderr and repr(last["many_box"]).encode() in record.read_bytes()
    )


def test_a_logger_that_fails_never_stops_training(cli, few, monkeypatch):
    monkeypatch.setattr(loggers.TensorBoard, "scalars", lambda *_: 1 / 0)
    done = cli("train", *flags(data=few, logger="tensorboard", **SHORT), "--json")
    assert done.json["epochs"] == 3 and done.err.count("--logger tensorboard failed") == 1
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert cli("train", *flags(data=few, logger="mlflow", **SHORT)).refused("`mlflow` extra")


def test_training_from_python_shows_progress(few, capsys):
    detector.train(data=few, **SHORT)
    assert "Epoch 3/3" in capsys.readouterr().err
