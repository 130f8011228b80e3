"""One run from start to end: hold its folder, train it, and turn what may cut it short into advice."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from detector.config.settings import TrainSettings
from detector.data.records import Dataset
from detector.errors import RunError, UserError
from detector.evaluation.scores import Scores
from detector.runtime.files import claim_folder, sole_writer
from detector.runtime.hardware import choose_device, tuning_kernels
from detector.runtime.memory import is_out_of_memory
from detector.stored.runs import RunFolder
from detector.training.distributed import World, join_world
from detector.training.loggers import open_loggers, require_loggers
from detector.training.plots import plot_curves
from detector.training.prepare import Setup, prepare
from detector.training.resuming import prepare_resumed
from detector.training.trainer import Trainer, best_row
from detector.weights.loading import settle_start

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """A finished run: its folder, its weights files and their scores."""

    out: Path
    last: Path
    best: Path
    epochs: int  # that were run, which early stopping may cut short
    best_epoch: int
    scores: Scores | None = None  # of `best`; None without validation
    onnx: Path | None = None


Conclude = Callable[[Trained, Setup, torch.device], Trained]


def train(
    settings: TrainSettings,
    dataset: Dataset | None = None,
    in_study: bool = False,
    check: Callable[[Setup], None] | None = None,
    conclude: Conclude | None = None,
) -> Trained:
    """`dataset` is `settings.data`, for a caller that has opened it already.

    `check` may refuse the run before anything is written. `conclude` adds to its results: one process calls it after
    the last epoch, while the folder is still held and the loggers are open.
    """
    require_loggers(settings.logger)
    named = _named_folder(settings)
    stored = named.read_settings() if named and settings.resume else None
    if stored and stored["plugin"] and not settings.plugin:
        # A run's folder may come from someone else, so it names the files and never runs them by itself.
        log.info(f"This run was started with --plugin {' '.join(stored['plugin'])}.")
    device = choose_device(stored["device"] if stored and settings.device == "auto" else settings.device)

    with join_world(device, settings.device) as world, ExitStack() as held:
        # A new folder is made only once the settings and the data have passed.
        is_held = world.on_main(lambda: _hold_if_there(named, settings.resume, held))
        if stored is None:
            settings.require_data()
            settings = world.on_main(lambda: settle_start(settings))  # once, as a download may fail on one rank only
        if named and settings.resume:
            setup = prepare_resumed(settings, named, world, dataset)
        else:
            setup = prepare(settings, world, dataset)
        if check:
            check(setup)
        if len(set(world.gather((len(setup.progress.history), setup.record.data.reading)))) > 1:
            raise UserError("The processes see different data or checkpoints. Put --data and --out on shared storage.")
        folder = world.on_main(lambda: _begin(setup, named, is_held, held))
        again = f"`detector train --resume --out {shlex.quote(str(folder.path))}`"
        with _advising(setup, world, "the same command" if in_study else again):
            return _run(setup, folder, world, conclude)


def _named_folder(settings: TrainSettings) -> RunFolder | None:
    if settings.out is None:
        if settings.resume:
            raise UserError("--resume needs --out, the folder of the run to continue.")
        return None
    path = Path(settings.out).expanduser()
    if path.exists() and not path.is_dir():
        raise UserError(f"--out {path} is a file. Name a folder.")
    return RunFolder(path)


def _hold_if_there(folder: RunFolder | None, resume: bool, held: ExitStack) -> bool:
    if folder is None or not folder.path.exists():
        return False
    _hold(folder, resume, held)
    return True


def _hold(folder: RunFolder, resume: bool, held: ExitStack) -> None:
    held.enter_context(sole_writer(folder.path))
    if folder.holds_results() and not resume:
        raise UserError(f"{folder.path} already holds a run. Add --resume to continue it, or choose another --out.")


def _begin(setup: Setup, named: RunFolder | None, is_held: bool, held: ExitStack) -> RunFolder:
    folder = named or RunFolder(claim_folder(Path("runs/train")))
    if not is_held:
        _hold(folder, False, held)
    history = setup.progress.history
    folder.claim_files(history)
    folder.write_record(setup.record)
    if not history:
        folder.write_config(setup.record)
    return folder


def _run(setup: Setup, folder: RunFolder, world: World, conclude: Conclude | None) -> Trained:
    """The trainer holds the process group, so it must be gone before `join_world` destroys that."""
    _announce(setup, folder, world)
    logger_names = setup.settings.logger if world.is_main else ()
    with (
        torch.random.fork_rng(devices=[world.device] if world.device.type == "cuda" else []),  # the caller's stay
        open_loggers(logger_names, folder.path, setup.record.settings, setup.progress.history) as loggers,
    ):
        with tuning_kernels(True):
            trainer = Trainer(setup, folder, world, loggers)
            trainer.run()
        return world.on_main(lambda: _finish(trainer, conclude))


def _announce(setup: Setup, folder: RunFolder, world: World) -> None:
    recipe = setup.record.recipe
    epochs_done = len(setup.progress.history)
    opening = f"Resuming after epoch {epochs_done}" if epochs_done else "Training"
    unit = "tiles" if setup.card.preprocess.tile else "images"
    log.info(
        f"{opening} on {len(setup.training):,} {unit} of {len(setup.dataset.classes)} classes, on {world.device}: "
        f"{recipe.epochs} epochs, batch {recipe.batch}, {recipe.imgsz_schedule[-1]} px. Writing to {folder.path}."
    )


@contextmanager
def _advising(setup: Setup, world: World, again: str) -> Iterator[None]:
    """Turn the ways that a run can be cut short into advice. `again` is the command that continues it."""
    recipe = setup.record.recipe
    try:
        yield
    except KeyboardInterrupt:
        log.warning(f"Stopped. Continue with {again}.")
        raise
    except OSError as error:
        raise RunError(
            f"{error}. The last good checkpoint is kept. Fix that, such as by freeing space. Continue with {again}."
        ) from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(
            f"Out of memory on {world.device}. Lower --batch (now {recipe.batch}; --accumulate makes up for it), "
            f"--imgsz (now {recipe.imgsz_schedule[-1]}), --scale or --cache, or keep dense attention at stride 32."
        ) from None


def _finish(trainer: Trainer, conclude: Conclude | None) -> Trained:
    folder = trainer.folder
    history = trainer.history
    folder.write_beside("curves.png", plot_curves(history))
    trained = Trained(
        out=folder.path, last=folder.last, best=folder.best, epochs=len(history), best_epoch=best_row(history)["epoch"]
    )
    return conclude(trained, trainer.setup, trainer.world.device) if conclude else trained
