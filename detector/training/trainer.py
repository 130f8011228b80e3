"""The epoch loop."""

import copy
import logging
import os
import time
import zlib
from dataclasses import replace
from itertools import islice

import torch

from detector.data.augment import Sampler
from detector.data.cache import ImageCache
from detector.data.loader import load_batches
from detector.errors import RunError, UserError
from detector.evaluation.detections import detect_split, join
from detector.evaluation.scores import score
from detector.inference.predictor import Predictor
from detector.inference.torch_engine import TorchEngine
from detector.loss.criterion import TERMS
from detector.runtime.console import progress_bar
from detector.runtime.files import write
from detector.training.distributed import World
from detector.training.folder import Metrics, RunFolder
from detector.training.plots import draw_batch
from detector.training.prepare import Setup
from detector.training.step import Learner
from detector.weights.checkpoint import Checkpoint, save_checkpoint

log = logging.getLogger(__name__)

LOG_EVERY = 50  # steps between reads from the device
MOST_SKIPPED = 25  # steps in a row


class Trainer:
    def __init__(self, setup: Setup, folder: RunFolder, world: World) -> None:
        self.setup, self.folder, self.world = setup, folder, world
        self.settings, self.recipe = setup.settings, setup.record.recipe
        self.imgsz = self.recipe.sides[-1]
        self.history = list(setup.progress.history)
        self.twin = copy.deepcopy(setup.model)  # takes the averaged weights, for validation
        self.learner = Learner(setup.model, self.recipe, self.settings, setup.progress.shares, world)
        if stored := setup.progress.tensors:
            state = self.learner.state()
            if any(name not in stored or stored[name].shape != tensor.shape for name, tensor in state.items()):
                raise UserError(f"{folder.path}: the resume state does not fit the network. Restore its plugins.")
            for name, tensor in state.items():
                tensor.copy_(stored[name])

    def run(self) -> None:
        recipe, world = self.recipe, self.world
        workers = self.settings.workers
        if workers is None:  # on a CPU, the cores are better spent on the network
            neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            workers = 0 if world.device.type == "cpu" else min(8, max((os.cpu_count() or 1) // neighbours - 1, 1))
        split = self.setup.dataset.splits["train"]
        cache = ImageCache(split.images, self.imgsz, int(self.settings.cache * 2**30))
        requests = recipe.requests(self.settings, len(self.history), world.rank, world.size)
        stream = load_batches(Sampler(split, cache, self.settings.seed), requests, workers, world.device.type == "cuda")

        cost = [side**2 * recipe.steps_per_epoch for side in recipe.sides]  # so that the time left holds as images grow
        with progress_bar("Training", sum(cost), sum(cost[: len(self.history)]), world.is_main) as advance:
            while not self._finished():
                epoch, started = len(self.history), time.perf_counter()
                torch.manual_seed(zlib.crc32(f"{self.settings.seed}/{epoch}/{world.rank}".encode()))  # for dropout
                for step in range(epoch * recipe.steps_per_epoch, (epoch + 1) * recipe.steps_per_epoch):
                    batches = list(islice(stream, recipe.accumulate))
                    if step == 0 and world.is_main:
                        draw_batch(batches[0], self.setup.dataset.classes, self.folder.path / "batch.jpg")
                    self.learner.step(batches, step)
                    if (step + 1) % LOG_EVERY == 0:
                        self._refuse_divergence()
                    advance(recipe.sides[epoch] ** 2, f"Epoch {epoch + 1}/{recipe.epochs}")
                self._refuse_divergence()
                self.history.append(self._measure(epoch, started))
                world.on_main(self._save)

    def _finished(self) -> bool:
        done, patience = len(self.history), self.settings.patience
        validated = 0 < done < self.recipe.epochs and "ap" in self.history[-1]
        if patience and validated and done - (best := best_row(self.history)["epoch"]) >= patience:
            log.info(f"Stopping early: AP has not risen since epoch {best}.")
            return True
        return done >= self.recipe.epochs

    def _refuse_divergence(self) -> None:
        streak = int(self.learner.streak)
        if streak >= min(MOST_SKIPPED, self.recipe.steps):
            raise RunError(
                f"The last {streak} steps were not finite, so the run has stopped. None of them reached the weights. "
                f"Start again with a lower --lr than {self.recipe.lr:.2g}, or with --amp false, and look over the "
                "data with `detector check`."
            )

    def _measure(self, epoch: int, started: float) -> Metrics:
        recipe = self.recipe
        losses = self.learner.end_epoch().tolist()
        seconds = time.perf_counter() - started
        skipped = (epoch + 1) * recipe.steps_per_epoch - int(self.learner.optimizer.count)
        skipped -= sum(row["skipped_steps"] for row in self.history)
        row: Metrics = {"epoch": epoch + 1}
        for head, terms in zip(("many", "one"), losses, strict=True):
            for term, total in zip(TERMS, terms, strict=True):
                row[f"{head}_{term}"] = total / max(recipe.steps_per_epoch - skipped, 1)
        row["lr"] = recipe.lr * recipe.rate((epoch + 1) * recipe.steps_per_epoch - 1)
        images = recipe.steps_per_epoch * recipe.accumulate * recipe.batch
        row |= {"imgsz": recipe.sides[epoch], "images": images, "seconds": seconds, "skipped_steps": skipped}
        line = f"Epoch {epoch + 1}/{recipe.epochs}: box {row['one_box']:.3f}, class {row['one_class']:.3f}"
        line += f", {images / seconds:.1f} images/s" + (f", {skipped} non-finite steps skipped" if skipped else "")
        if recipe.val_every and ((epoch + 1) % recipe.val_every == 0 or epoch + 1 == recipe.epochs):
            row |= self._validate()
            line += f", AP {100 * row['ap']:.1f}, AP50 {100 * row['ap50']:.1f}"
        log.info(line)
        return row

    def _validate(self) -> dict[str, float]:
        """Each rank takes every nth image, with no padding, so that each counts once."""
        world, dataset = self.world, self.setup.dataset
        split = dataset.splits["val"]
        self.twin.load_state_dict(self.learner.averaged())
        predictor = Predictor(TorchEngine(self.twin, dataset.classes, self.imgsz, world.device))
        own = detect_split(predictor, split, dataset.classes, positions=range(world.rank, len(split), world.size))
        found = join(world.gather(own))
        return world.on_main(lambda: score(split, dataset.classes, found).figures())

    def _save(self) -> None:
        weights = Checkpoint(
            self.setup.record.architecture, self.setup.dataset.classes, self.imgsz, self.learner.averaged()
        )
        save_checkpoint(self.folder.last, weights)
        if best_row(self.history) is self.history[-1]:
            write(self.folder.best, self.folder.last.read_bytes())
        self.folder.write_progress(replace(self.setup.progress, tensors=self.learner.state(), history=self.history))


def best_row(history: list[Metrics]) -> Metrics:
    """The first epoch with the best AP, or the last one while none has been validated."""
    return max((row for row in history if "ap" in row), key=lambda row: row["ap"], default=history[-1])
