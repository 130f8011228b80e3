"""The epoch loop."""

import logging
import math
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice

import torch
from torch import Tensor

from detector.config.card import Thresholds
from detector.data.sampling.loader import Batch
from detector.errors import RunError, UserError
from detector.evaluation.assessment import assess_detections
from detector.evaluation.detections import Detections, detect_split, join
from detector.evaluation.thresholds import choose_thresholds
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.runtime.console import progress_bar
from detector.runtime.display import duration_text
from detector.runtime.hardware import tuning_kernels
from detector.stored.checkpoint import Checkpoint
from detector.stored.runs import Metrics, RunFolder
from detector.training import whitening
from detector.training.batches import stream_batches
from detector.training.distributed import World
from detector.training.loggers import Loggers
from detector.training.plots import draw_batch
from detector.training.setup import Setup
from detector.training.step import Step

log = logging.getLogger(__name__)

LOG_EVERY = 50  # steps between reads from the device
MOST_SKIPPED = 25  # steps in a row


class Trainer:
    def __init__(self, setup: Setup, folder: RunFolder, world: World, loggers: Loggers) -> None:
        self.setup = setup
        self.folder = folder
        self.world = world
        self.loggers = loggers
        self.settings = setup.settings
        self.recipe = setup.record.recipe
        self.history = list(setup.progress.history)
        self.thresholds = setup.card.thresholds  # of the last epoch's weights
        self.best_detections: Detections | None = None  # of the best epoch, unless that came before a resume
        self.validation_seconds = 0.0  # that the last validation took
        self.step = Step(setup.objective(world), self.recipe, setup.progress.lr_scales, world, setup.settings)
        if setup.progress.tensors:
            self._restore(setup.progress.tensors)

    def _restore(self, stored: Mapping[str, Tensor]) -> None:
        for name, tensor in self.step.state().items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise UserError(f"{self.folder.path}: the resume state does not fit the network. Restore its plugins.")
            tensor.copy_(stored[name])

    def run(self) -> None:
        stream = stream_batches(self.setup, self.world)
        if self.recipe.whiten and not self.history:
            first_batches = list(islice(stream, math.ceil(whitening.IMAGES / self.recipe.batch)))
            self.step.measure_whitening(first_batches)
            stream = chain(first_batches, stream)
        # The bar counts pixels, so that the time left holds while the images grow.
        costs = [side**2 * self.recipe.steps_per_epoch for side in self.recipe.imgsz_schedule]
        with progress_bar("Training", sum(costs), sum(costs[: len(self.history)]), self.world.is_main) as advance:
            while not self._finished():
                epoch = len(self.history)
                started = time.perf_counter()
                self._train_epoch(epoch, stream, advance)
                row = self._training_metrics(epoch, started)
                # An earlier epoch's thresholds would not suit these weights, and a resumed run would not know them.
                self.thresholds = self.setup.card.thresholds
                detections = None
                if self._validates(epoch):
                    detections, figures, self.thresholds = self._validate()
                    row |= figures
                log.info(self._describe(row))
                self.history.append(row)
                if best_row(self.history) is row:
                    self.best_detections = detections
                self.world.on_main(self._save)

    def _train_epoch(self, epoch: int, stream: Iterator[Batch], advance: Callable[..., None]) -> None:
        recipe = self.recipe
        torch.manual_seed(zlib.crc32(f"{self.settings.seed}/{epoch}/{self.world.rank}".encode()))  # for dropout
        for step in range(epoch * recipe.steps_per_epoch, (epoch + 1) * recipe.steps_per_epoch):
            batches = list(islice(stream, recipe.accumulate))
            if step == 0 and self.world.is_main:
                self.folder.write_beside("batch.jpg", draw_batch(batches[0], self.setup.dataset.classes))
            self.step(batches, step)
            if (step + 1) % LOG_EVERY == 0:
                self._refuse_divergence()
            advance(recipe.imgsz_schedule[epoch] ** 2, f"Epoch {epoch + 1}/{recipe.epochs}")
        self._refuse_divergence()

    def _finished(self) -> bool:
        epochs_done = len(self.history)
        if epochs_done >= self.recipe.epochs:
            return True
        just_validated = epochs_done > 0 and "ap" in self.history[-1]
        if self.settings.patience and just_validated and epochs_done - self._last_gain() >= self.settings.patience:
            log.info(f"Stopping early: mAP has not risen since epoch {self._last_gain()}.")
            return True
        return False

    def _last_gain(self) -> int:
        """Patience counts only once the images have their full size and the learning rate falls."""
        return max(best_row(self.history)["epoch"], self.recipe.settled_epoch)

    def _refuse_divergence(self) -> None:
        streak = int(self.step.streak)
        if streak >= min(MOST_SKIPPED, self.recipe.steps):
            raise RunError(
                f"The last {streak} steps were not finite, so the run has stopped. None of them reached the weights. "
                f"Start again with a lower --lr than {self.recipe.lr:.2g}, or with --amp false, and look over the "
                "data with `detector check`."
            )

    def _training_metrics(self, epoch: int, started: float) -> Metrics:
        recipe = self.recipe
        loss_sums = self.step.end_epoch()
        steps_so_far = (epoch + 1) * recipe.steps_per_epoch
        skipped_before = sum(row["skipped_steps"] for row in self.history)
        skipped = steps_so_far - int(self.step.optimizer.count) - skipped_before
        taken = max(recipe.steps_per_epoch - skipped, 1)
        return {
            "epoch": epoch + 1,
            **{name: loss_sum / taken for name, loss_sum in loss_sums.items()},
            "lr": recipe.lr * recipe.lr_factor(steps_so_far - 1),
            "imgsz": recipe.imgsz_schedule[epoch],
            "images": recipe.steps_per_epoch * recipe.accumulate * recipe.batch,
            "seconds": time.perf_counter() - started,
            "skipped_steps": skipped,
        }

    def _describe(self, row: Metrics) -> str:
        parts = [f"box {row['many_box']:.3f}", f"class {row['many_class']:.3f}"]
        parts.append(f"{row['images'] / row['seconds']:.1f} images/s")
        if row["skipped_steps"]:
            parts.append(f"{row['skipped_steps']} non-finite steps skipped")
        if "ap" in row:
            parts += [f"mAP50-95 {100 * row['ap']:.1f}", f"mAP50 {100 * row['ap50']:.1f}"]
        if row["epoch"] < self.recipe.epochs:
            parts.append(
                f"{'at most' if self.settings.patience else 'about'} {duration_text(self._seconds_left(row))} left"
            )
        return f"Epoch {row['epoch']}/{self.recipe.epochs}: {', '.join(parts)}"

    def _seconds_left(self, row: Metrics) -> float:
        """At the speed of the epoch in `row`. An epoch's time grows with its pixels."""
        epochs_left = range(row["epoch"], self.recipe.epochs)
        pixels_left = sum(self.recipe.imgsz_schedule[epoch] ** 2 for epoch in epochs_left)
        validations_left = sum(map(self._validates, epochs_left))
        return row["seconds"] * pixels_left / row["imgsz"] ** 2 + self.validation_seconds * validations_left

    def _validates(self, epoch: int) -> bool:
        every = self.settings.val_every or 0
        return every > 0 and ((epoch + 1) % every == 0 or epoch + 1 == self.recipe.epochs)

    def _validate(self) -> tuple[Detections, dict[str, float], Thresholds]:
        """Each rank takes every nth image or video, with no padding, so that each counts once."""
        started = time.perf_counter()
        world = self.world
        split = self.setup.dataset.splits["val"]
        classes = self.setup.dataset.classes
        pipeline = Pipeline(TorchEngine(self._checkpoint(), world.device, self.step.ema.ema_model))
        with tuning_kernels(False):
            rank_detections = detect_split(pipeline, split, classes, part=slice(world.rank, None, world.size))
        detections = join(world.gather(rank_detections))
        figures, thresholds = world.on_main(lambda: self._assess(detections))
        self.validation_seconds = time.perf_counter() - started
        return detections, figures, thresholds

    def _assess(self, detections: Detections) -> tuple[dict[str, float], Thresholds]:
        dataset = self.setup.dataset
        assessment = assess_detections(dataset.splits["val"], dataset.classes, detections, self.settings.max_det)
        return assessment.scores.figures(), choose_thresholds(assessment.curves, dataset.classes, self.setup.card)

    def _checkpoint(self) -> Checkpoint:
        """The EMA, as it is validated and saved."""
        model = self.step.ema.model()
        card = self.setup.card.model_copy(update={"thresholds": self.thresholds})
        return Checkpoint(architecture=model.architecture, card=card, tensors=model.state_dict())

    def _save(self) -> None:
        row = self.history[-1]
        self.folder.write_weights(self._checkpoint(), is_best=best_row(self.history) is row)
        self.folder.write_progress(replace(self.setup.progress, tensors=self.step.state(), history=self.history))
        self.loggers.log_epoch(row)


def best_row(history: list[Metrics]) -> Metrics:
    """The first epoch with the best mAP, or the last one while none has been validated."""
    return max((row for row in history if "ap" in row), key=lambda row: row["ap"], default=history[-1])
