"""The epoch loop."""

import logging
import time
import zlib
from dataclasses import replace
from itertools import islice

import torch

from detector.errors import RunError, UserError
from detector.evaluation.detections import detect_split, join
from detector.evaluation.scores import score
from detector.inference.pipeline import Pipeline
from detector.inference.torch_engine import TorchEngine
from detector.runtime.console import progress_bar
from detector.runtime.files import write
from detector.stored.checkpoint import Checkpoint, save_checkpoint
from detector.stored.runs import Metrics, RunFolder
from detector.training.batches import stream_batches
from detector.training.distributed import World
from detector.training.loggers import Loggers
from detector.training.plots import draw_batch
from detector.training.prepare import Setup
from detector.training.step import Step

log = logging.getLogger(__name__)

LOG_EVERY = 50  # steps between reads from the device
MOST_SKIPPED = 25  # steps in a row


class Trainer:
    def __init__(self, setup: Setup, folder: RunFolder, world: World, loggers: Loggers) -> None:
        self.setup, self.folder, self.world, self.loggers = setup, folder, world, loggers
        self.settings, self.recipe = setup.settings, setup.record.recipe
        self.history = list(setup.progress.history)
        self.step = Step(setup.objective(world), self.recipe, setup.progress.lr_scales, world, setup.settings)
        if stored := setup.progress.tensors:
            state = self.step.state()
            if any(name not in stored or stored[name].shape != tensor.shape for name, tensor in state.items()):
                raise UserError(f"{folder.path}: the resume state does not fit the network. Restore its plugins.")
            for name, tensor in state.items():
                tensor.copy_(stored[name])

    def run(self) -> None:
        recipe, world, stream = self.recipe, self.world, stream_batches(self.setup, self.world)
        cost = [side**2 * recipe.steps_per_epoch for side in recipe.imgsz_schedule]  # so that the time left holds
        with progress_bar("Training", sum(cost), sum(cost[: len(self.history)]), world.is_main) as advance:
            while not self._finished():
                epoch, started = len(self.history), time.perf_counter()
                torch.manual_seed(zlib.crc32(f"{self.settings.seed}/{epoch}/{world.rank}".encode()))  # for dropout
                for step in range(epoch * recipe.steps_per_epoch, (epoch + 1) * recipe.steps_per_epoch):
                    batches = list(islice(stream, recipe.accumulate))
                    if step == 0 and world.is_main:
                        draw_batch(batches[0], self.setup.dataset.classes, self.folder.path / "batch.jpg")
                    self.step(batches, step)
                    if (step + 1) % LOG_EVERY == 0:
                        self._refuse_divergence()
                    advance(recipe.imgsz_schedule[epoch] ** 2, f"Epoch {epoch + 1}/{recipe.epochs}")
                self._refuse_divergence()
                self.history.append(self._measure(epoch, started))
                world.on_main(self._save)

    def _finished(self) -> bool:
        done, patience = len(self.history), self.settings.patience
        validated = 0 < done < self.recipe.epochs and "ap" in self.history[-1]
        if patience and validated and done - (since := self._last_gain()) >= patience:
            log.info(f"Stopping early: mAP has not risen since epoch {since}.")
            return True
        return done >= self.recipe.epochs

    def _last_gain(self) -> int:
        """Patience counts only once the images have their full size and the rate falls, as mAP rises most then."""
        return max(best_row(self.history)["epoch"], self.recipe.settled_epoch)

    def _refuse_divergence(self) -> None:
        streak = int(self.step.streak)
        if streak >= min(MOST_SKIPPED, self.recipe.steps):
            raise RunError(
                f"The last {streak} steps were not finite, so the run has stopped. None of them reached the weights. "
                f"Start again with a lower --lr than {self.recipe.lr:.2g}, or with --amp false, and look over the "
                "data with `detector check`."
            )

    def _measure(self, epoch: int, started: float) -> Metrics:
        recipe, totals = self.recipe, self.step.end_epoch()
        seconds = time.perf_counter() - started
        skipped = (epoch + 1) * recipe.steps_per_epoch - int(self.step.optimizer.count)
        skipped -= sum(row["skipped_steps"] for row in self.history)
        row: Metrics = {"epoch": epoch + 1}
        row |= {name: total / max(recipe.steps_per_epoch - skipped, 1) for name, total in totals.items()}
        row["lr"] = recipe.lr * recipe.lr_factor((epoch + 1) * recipe.steps_per_epoch - 1)
        images = recipe.steps_per_epoch * recipe.accumulate * recipe.batch
        row |= {"imgsz": recipe.imgsz_schedule[epoch], "images": images, "seconds": seconds, "skipped_steps": skipped}
        line = f"Epoch {epoch + 1}/{recipe.epochs}: box {row['many_box']:.3f}, class {row['many_class']:.3f}"
        line += f", {images / seconds:.1f} images/s" + (f", {skipped} non-finite steps skipped" if skipped else "")
        if (every := self.settings.val_every) and ((epoch + 1) % every == 0 or epoch + 1 == recipe.epochs):
            row |= self._validate()
            line += f", mAP50-95 {100 * row['ap']:.1f}, mAP50 {100 * row['ap50']:.1f}"
        log.info(line)
        return row

    def _validate(self) -> dict[str, float]:
        """Each rank takes every nth image or video, with no padding, so that each counts once."""
        world, dataset = self.world, self.setup.dataset
        split = dataset.splits["val"]
        pipeline = Pipeline(TorchEngine(self._checkpoint(), world.device, self.step.ema.ema_model))
        own = detect_split(pipeline, split, dataset.classes, share=slice(world.rank, None, world.size))
        found = join(world.gather(own))
        return world.on_main(lambda: score(split, dataset.classes, found, self.settings.max_det).figures())

    def _checkpoint(self) -> Checkpoint:
        """The EMA, as it is validated and saved."""
        model = self.step.ema.model()
        return Checkpoint(architecture=model.architecture, card=self.setup.card, tensors=model.state_dict())

    def _save(self) -> None:
        save_checkpoint(self.folder.last, self._checkpoint())
        if best_row(self.history) is self.history[-1]:
            write(self.folder.best, self.folder.last.read_bytes())
        self.folder.write_progress(replace(self.setup.progress, tensors=self.step.state(), history=self.history))
        self.loggers.log_epoch(self.history[-1])


def best_row(history: list[Metrics]) -> Metrics:
    """The first epoch with the best mAP, or the last one while none has been validated."""
    return max((row for row in history if "ap" in row), key=lambda row: row["ap"], default=history[-1])
