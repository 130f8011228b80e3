"""Send a run's settings, losses, scores and plots to TensorBoard, MLflow or Weights & Biases.

`metrics.jsonl` is the record. A resumed run first sends whatever a kill kept from a logger, and a logger that fails is
dropped with a warning.
"""

import importlib.util
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from detector.errors import missing_extra
from detector.media.images import read_image
from detector.runtime.files import write
from detector.runtime.outputs import OutputFolder, OutputKind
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

        # No file is removed. The whole record is sent again, and `purge_step` has TensorBoard drop what it had.
        self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=0)
        self.sent = 0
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
    """Inside a caller's open run, the run is a child of that one, so that several can share it."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        import mlflow

        self.mlflow = mlflow
        self.client = mlflow.MlflowClient()
        id_file = folder / "mlflow.id"
        if id_file.exists():
            self.id = id_file.read_text()
            self.client.update_run(self.id, "RUNNING")
        else:
            self.id = self._create_run(folder.name)
            params = [mlflow.entities.Param(key, str(value)) for key, value in settings.items()]
            self.client.log_batch(self.id, params=params)
            write(id_file, self.id)
        self.sent = max((metric.step for metric in self.client.get_metric_history(self.id, "lr")), default=0)

    def _create_run(self, name: str) -> str:
        from mlflow.environment_variables import MLFLOW_RUN_ID
        from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

        active = self.mlflow.active_run()
        parent_id = active.info.run_id if active else MLFLOW_RUN_ID.get()  # which `mlflow run` sets
        if not parent_id:
            return self.client.create_run(self._experiment_id(), run_name=name).info.run_id
        experiment_id = self.client.get_run(parent_id).info.experiment_id
        return self.client.create_run(experiment_id, run_name=name, tags={MLFLOW_PARENT_RUN_ID: parent_id}).info.run_id

    def _experiment_id(self) -> str:
        from mlflow.environment_variables import MLFLOW_EXPERIMENT_ID, MLFLOW_EXPERIMENT_NAME

        if chosen_id := MLFLOW_EXPERIMENT_ID.get():  # which `mlflow.set_experiment` sets
            return chosen_id
        name = MLFLOW_EXPERIMENT_NAME.get() or "detector"
        experiment = self.client.get_experiment_by_name(name)
        return experiment.experiment_id if experiment else self.client.create_experiment(name)

    def scalars(self, epoch: int, values: dict[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [self.mlflow.entities.Metric(name, value, now, epoch) for name, value in values.items()]
        self.client.log_batch(self.id, metrics)

    def picture(self, epoch: int, path: Path) -> None:
        self.client.log_artifact(self.id, str(path))

    def close(self, finished: bool) -> None:
        self.client.set_terminated(self.id, "FINISHED" if finished else "KILLED")


class WeightsAndBiases:
    """A caller's open run takes the metrics, and stays open. Its steps are the caller's, so the epoch is a metric."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        import wandb

        self.wandb = wandb
        self.is_callers = wandb.run is not None
        if wandb.run is not None:
            self.run = wandb.run
            self.run.config.update({"detector": settings}, allow_val_change=True)
            self.sent = 0
            return
        id_file = folder / "wandb.id"
        if not id_file.exists():
            write(id_file, secrets.token_hex(8))
        project = os.environ.get("WANDB_PROJECT", "detector")
        self.run = wandb.init(
            project=project, name=folder.name, id=id_file.read_text(), resume="allow", dir=folder, config=settings
        )
        self.sent = max(self.run.step - 1, 0)

    def scalars(self, epoch: int, values: dict[str, float]) -> None:
        if self.is_callers:
            self.run.log(values | {"epoch": epoch})
        else:
            self.run.log(values, step=epoch, commit=True)

    def picture(self, epoch: int, path: Path) -> None:
        self.run.log({path.stem: self.wandb.Image(str(path))})

    def close(self, finished: bool) -> None:
        if not self.is_callers:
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
        self.epoch = row["epoch"]
        values = {key: value for key, value in row.items() if key != "epoch"}
        for name, logger in list(self.open.items()):
            with self.guarding(name):
                if self.epoch > logger.sent:
                    logger.scalars(self.epoch, values)

    def log_pictures(self, folder: Path) -> None:
        """Only the run's own. The folder may hold a user's pictures too."""
        outputs = OutputFolder(folder, OutputKind.RUN)
        pictures = [path for path in sorted([*folder.glob("*.png"), *folder.glob("*.jpg")]) if outputs.holds(path.name)]
        for name, logger in list(self.open.items()):
            with self.guarding(name):
                for path in pictures:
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
    loggers = Loggers()
    finished = False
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
