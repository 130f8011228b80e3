import json
import sys
from pathlib import Path

import pytest

import detector
from detector.training import loggers
from tests.support import MINI, QUICK, flags, run

SHORT = QUICK | {"model": MINI, "epochs": 3}


def test_the_records_hold_the_metrics_after_a_kill_and_a_resume(few, monkeypatch):
    import mlflow
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{Path('mlflow.db').absolute()}")
    settings = SHORT | {"data": few, "out": "run", "epochs": 4, "val_every": 2, "export": False}
    log_epoch = loggers.Loggers.log_epoch

    def killed_in_epoch_3(self, row):
        """After the checkpoint, and before the loggers have it."""
        if row["epoch"] == 3:
            raise KeyboardInterrupt
        log_epoch(self, row)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loggers.Loggers, "log_epoch", killed_in_epoch_3)
        detector.train(**settings, logger=["tensorboard", "mlflow"])
    Path("run/private.png").write_bytes(Path("run/batch.jpg").read_bytes())
    detector.train(out="run", resume=True)

    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    events, client = EventAccumulator("run/tensorboard").Reload(), mlflow.MlflowClient(store)
    (logged,) = client.search_runs(client.get_experiment_by_name("detector").experiment_id)
    for key in rows[-1].keys() - {"epoch"}:
        expected = [value for row in rows if key in row for value in (row["epoch"], row[key])]
        for record in (events.Scalars(key), client.get_metric_history(logged.info.run_id, key)):
            assert [value for point in record for value in (point.step, point.value)] == pytest.approx(expected), key
    assert (logged.info.status, logged.data.params["epochs"]) == ("FINISHED", "4") and "curves" in events.Tags()[
        "images"
    ]
    artifacts = [artifact.path for artifact in client.list_artifacts(logged.info.run_id)]
    assert "curves.png" in artifacts and "private.png" not in artifacts

    with mlflow.start_run(experiment_id=client.create_experiment("the caller's")) as outer:
        detector.train(data=few, logger="mlflow", **SHORT)
        assert mlflow.active_run().info.status == "RUNNING"
    (child,) = client.search_runs(outer.info.experiment_id, f"tags.mlflow.parentRunId = '{outer.info.run_id}'")
    assert len(client.get_metric_history(child.info.run_id, "many_box")) == 3


def test_weights_and_biases_offline(few, monkeypatch, tmp_path):
    for name in ("CONFIG", "DATA", "CACHE"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    settings = SHORT | {"data": str(few), "model": str(MINI), "logger": "wandb"}
    Path("script.py").write_text(f"""import detector, wandb
detector.train(out="alone", **{settings})
with wandb.init(dir="outer") as outer:
    outer.log({{"earlier": 1}}, step=50)
    detector.train(out="inside", seed=1, **{settings})
    assert wandb.run is outer
    outer.log({{"later": 1}})""")
    assert "failed" not in run([sys.executable, "script.py"]).stderr
    for folder, home in (("alone", "alone"), ("inside", "outer")):
        (record,) = Path(home, "wandb").glob("offline-*/*.wandb")
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
        assert repr(last["many_box"]).encode() in record.read_bytes()


def test_a_logger_that_fails_never_stops_training(cli, few, monkeypatch):
    monkeypatch.setattr(loggers.TensorBoard, "scalars", lambda *_: 1 / 0)
    done = cli("train", *flags(data=few, logger="tensorboard", **SHORT), "--json")
    assert done.json["epochs"] == 3 and done.err.count("--logger tensorboard failed") == 1
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert cli("train", *flags(data=few, logger="mlflow", **SHORT)).refused("`mlflow` extra")


def test_training_from_python_shows_progress(few, capsys):
    detector.train(data=few, **SHORT)
    assert "Epoch 3/3" in capsys.readouterr().err
