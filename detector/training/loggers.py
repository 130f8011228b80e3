"""Send a run's settings, losses, scores and plots to TensorBoard, MLflow or Weights & Biases.

`metrics.jsonl` is the record. A resumed run first sends whatever a kill kept from a logger, and a logger that fails is
dropped with a warning.
"""

import importlib.util
import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from detector.errors import missing_extra
from detector.media.images import read_image
from detector.runtime.files import write
from detector.stored.runs import Metrics

log = logging.getLogger(__name__)


class Logger(Protocol):
    """Built as `Logger(folder, settings)`, on a run's start and on each resume."""

    sent: int  # the epochs that its record holds already

    def scalars(self, epoch: int, values: dict[str, float]) -> None: ...
    def picture(self, epoch: int, path: Path) -> None: ...
    def close(self, finished: bool) -> None: ...


class TensorBoard:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        shutil.rmtree(folder / "tensorboard", ignore_errors=True)  # it is written again whole
        self.writer, self.sent = SummaryWriter(str(folder / "tensorboard")), 0
        self.writer.add_text("settings", "".join(f"    {key}: {value!r}\n" for key, value in settings.items()))

    def scalars(self, epoch: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, epoch)
        self.writer.flush()

    def picture(self, epoch: int, path: Path) -> None:
        self.writer.add_image(path.stem, read_image(path), epoch, dataformats="HWC")

    def close(self, finished: bool) -> None:
        self.writer.close()


class MLflow:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        import mlflow
        from mlflow.environment_variables import MLFLOW_EXPERIMENT_NAME

        self.mlflow, self.client, remembered = mlflow, mlflow.MlflowClient(), folder / "mlflow.id"
        if remembered.exists():
            self.id = remembered.read_text()
            self.client.update_run(self.id, "RUNNING")
        else:
            name = MLFLOW_EXPERIMENT_NAME.get() or "detector"
            known = self.client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else self.client.create_experiment(name)
            self.id = self.client.create_run(experiment, run_name=folder.name).info.run_id
            self.client.log_batch(self.id, params=[mlflow.entities.Param(k, str(v)) for k, v in settings.items()])
            write(remembered, self.id)
        self.sent = max((metric.step for metric in self.client.get_metric_history(self.id, "lr")), default=0)

    def scalars(self, epoch: int, values: dict[str, float]) -> None:
        now = int(1000 * time.time())
        self.client.log_batch(self.id, [self.mlflow.entities.Metric(k, v, now, epoch) for k, v in values.items()])

    def picture(self, epoch: int, path: Path) -> None:
        self.client.log_artifact(self.id, str(path))

    def close(self, finished: bool) -> None:
        self.client.set_terminated(self.id, "FINISHED" if finished else "KILLED")


class WeightsAndBiases:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        import wandb

        if not (remembered := folder / "wandb.id").exists():
            write(remembered, secrets.token_hex(8))
        project = os.environ.get("WANDB_PROJECT", "detector")
        self.wandb = wandb
        self.run = wandb.init(
            project=project, name=folder.name, id=remembered.read_text(), resume="allow", dir=folder, config=settings
        )
        self.sent = max(self.run.step - 1, 0)

    def scalars(self, epoch: int, values: dict[str, float]) -> None:
        self.run.log(values, step=epoch, commit=True)

    def picture(self, epoch: int, path: Path) -> None:
        self.run.log({path.stem: self.wandb.Image(str(path))})

    def close(self, finished: bool) -> None:
        self.run.finish(exit_code=0 if finished else 1)


_LOGGERS: dict[str, Callable[[Path, dict[str, Any]], Logger]] = {
    "tensorboard": TensorBoard,
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}


def require_loggers(names: Sequence[str]) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise missing_extra(f"--logger {name}", name)


class Loggers:
    def __init__(self) -> None:
        self.open: dict[str, Logger] = {}
        self.epoch = 0

    def log_epoch(self, row: Metrics) -> None:
        self.epoch, values = row["epoch"], {key: value for key, value in row.items() if key != "epoch"}
        for name, logger in list(self.open.items()):
            with self.guarding(name):
                if self.epoch > logger.sent:
                    logger.scalars(self.epoch, values)

    def log_pictures(self, folder: Path) -> None:
        for name, logger in list(self.open.items()):
            with self.guarding(name):
                for path in sorted([*folder.glob("*.png"), *folder.glob("batch.jpg")]):
                    logger.picture(self.epoch, path)

    @contextmanager
    def guarding(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each client has its own errors, and none may cost the run
            self.open.pop(name, None)
            log.warning(f"--logger {name} failed, and is left out from here: {error}. `--resume` sends what it missed.")


@contextmanager
def open_loggers(
    names: Sequence[str], folder: Path, settings: dict[str, Any], history: list[Metrics]
) -> Iterator[Loggers]:
    loggers, finished = Loggers(), False
    for name in dict.fromkeys(names):
        with loggers.guarding(name):
            loggers.open[name] = _LOGGERS[name](folder, settings)
    try:
        for row in history:
            loggers.log_epoch(row)
        yield loggers
        loggers.log_pictures(folder)
        finished = True
    finally:
        for name, logger in list(loggers.open.items()):
            with loggers.guarding(name):
                logger.close(finished)
