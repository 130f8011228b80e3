"""One run from start to end: hold its folder, train it, and turn what may cut it short into advice."""

import errno
import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from detector.config.plan import Choice, Plan
from detector.config.settings import TrainSettings
from detector.data.records import Dataset
from detector.errors import RunError, UserError
from detector.evaluation.detections import Detections
from detector.evaluation.scores import Scores
from detector.runtime.console import holding_back_information
from detector.runtime.display import Displayed
from detector.runtime.files import claim_folder, sole_writer
from detector.runtime.hardware import choose_device, tuning_kernels
from detector.runtime.memory import is_out_of_memory
from detector.runtime.outputs import OutputKind, open_out
from detector.stored.runs import RunFolder
from detector.training.distributed import World, join_world
from detector.training.duration import estimate_seconds
from detector.training.loggers import open_loggers, require_loggers
from detector.training.plots import plot_curves
from detector.training.prepare import prepare
from detector.training.resuming import prepare_resumed
from detector.training.setup import Setup
from detector.training.trainer import Trainer, best_row

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained(Displayed):
    """A finished run: its folder, its weights files and their scores."""

    out: Path
    last: Path
    best: Path
    epochs: int  # that were run, which early stopping may cut short
    best_epoch: int
    scores: Scores | None = None  # of `best`; None without validation
    onnx: Path | None = None
    started_from: str = ""  # its first weights, in words
    plan: dict[str, Choice] = field(default_factory=dict)  # by setting
    example: Path | None = None  # an image of its data, to try the weights on
    failures: list[str] = field(default_factory=list)  # of what follows the training


@dataclass(frozen=True)
class Planned(Displayed):
    """A run that `--dry-run` has planned and not started."""

    plan: dict[str, Choice]  # by setting
    started_from: str
    images: int  # that it trains on, or their tiles
    minutes: float  # that its training and validation are expected to take on this machine
    decoded: int | None = None  # images, where only a sample of the data was; None where all were


Conclude = Callable[[Trained, Setup, torch.device, Detections | None], Trained]  # with the best epoch's, if at hand


def train(
    settings: TrainSettings,
    dataset: Dataset | None = None,
    plan: Plan | None = None,
    check: Callable[[Setup], None] | None = None,
    conclude: Conclude | None = None,
) -> Trained:
    """`dataset` is `settings.data`, for a caller that has opened it already. A study gives the run's `plan`.

    `check` may refuse the run before anything is written. `conclude` adds to its results: one process calls it after
    the last epoch, while the folder is still held and the loggers are open.
    """
    require_loggers(settings.logger)
    named = _named_folder(settings)
    device = _device(settings, named)

    with join_world(device, settings.device) as world, ExitStack() as held:
        # A new folder is made only once the settings and the data have passed.
        is_held = world.on_main(lambda: _hold_if_there(named, settings.resume, held))
        with holding_back_information() if plan else nullcontext():  # the study has said it all
            setup = _prepare(settings, named, world, dataset, plan)
        if check:
            check(setup)
        if len(set(world.gather((len(setup.progress.history), setup.record.data.fingerprints)))) > 1:
            raise UserError("The processes see different data or checkpoints. Put --data and --out on shared storage.")
        folder = world.on_main(lambda: _begin(setup, named, is_held, held))
        again = f"`detector train --resume --out {shlex.quote(str(folder.path))}`"
        with _advising(setup, world, "the same command" if plan else again):
            return _run(setup, folder, world, conclude)


def dry_run(settings: TrainSettings) -> Planned:
    """Make every check and choice of `train`, and write nothing. Of large data it decodes only a sample."""
    require_loggers(settings.logger)
    named = _named_folder(settings)
    if named:
        _refuse_overwriting(named, settings.resume)
    with join_world(_device(settings, named), settings.device) as world:
        with holding_back_information():  # the plan says it all
            setup = _prepare(settings, named, world)
        seconds = estimate_seconds(setup, world.device)
    record = setup.record
    is_decoded = np.concatenate([split.images.pixel_digests != 0 for split in setup.dataset.splits.values()])
    return Planned(
        plan=record.plan,
        started_from=record.started_from,
        images=len(setup.training),
        minutes=seconds / 60,
        decoded=None if is_decoded.all() else int(is_decoded.sum()),
    )


def _device(settings: TrainSettings, named: RunFolder | None) -> torch.device:
    """A resumed run keeps its device, unless another is given."""
    stored = named.read_settings() if named and settings.resume else None
    if stored and stored["plugin"] and not settings.plugin:
        # A run's folder may come from someone else, so it names the files and never runs them by itself.
        log.info(f"This run was started with --plugin {' '.join(stored['plugin'])}.")
    return choose_device(stored["device"] if stored and settings.device == "auto" else settings.device)


def _prepare(
    settings: TrainSettings,
    named: RunFolder | None,
    world: World,
    dataset: Dataset | None = None,
    plan: Plan | None = None,
) -> Setup:
    if named and settings.resume:
        return prepare_resumed(settings, named, world, dataset, plan)
    return prepare(settings, world, dataset, plan)


def _named_folder(settings: TrainSettings) -> RunFolder | None:
    if settings.out is None:
        if settings.resume:
            raise UserError("--resume needs --out, the folder of the run to continue.")
        return None
    return RunFolder(open_out(settings.out, kind=OutputKind.RUN).path)


def _hold_if_there(folder: RunFolder | None, resume: bool, held: ExitStack) -> bool:
    if folder is None or not folder.path.exists():
        return False
    _hold(folder, resume, held)
    return True


def _hold(folder: RunFolder, resume: bool, held: ExitStack) -> None:
    held.enter_context(sole_writer(folder.path))
    _refuse_overwriting(folder, resume)


def _refuse_overwriting(folder: RunFolder, resume: bool) -> None:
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
        raise RunError(f"{error}. The last good checkpoint is kept. {_remedy(error)} Continue with {again}.") from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(
            f"Out of memory on {world.device}. Lower --batch (now {recipe.batch}; --accumulate makes up for it), "
            f"--imgsz (now {recipe.imgsz_schedule[-1]}), --scale or --cache, or keep dense attention at stride 32."
        ) from None


def _remedy(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space."
    if isinstance(error, PermissionError):
        return "Close any program that holds that file, and check its permissions."
    return "Fix that."


def _finish(trainer: Trainer, conclude: Conclude | None) -> Trained:
    folder = trainer.folder
    history = trainer.history
    setup = trainer.setup
    folder.write_beside("curves.png", plot_curves(history))
    trained = Trained(
        out=folder.path,
        last=folder.last,
        best=folder.best,
        epochs=len(history),
        best_epoch=best_row(history)["epoch"],
        started_from=setup.record.started_from,
        plan=setup.record.plan,
        example=Path(setup.dataset.splits["val"].images.files[0]),
    )
    return conclude(trained, setup, trainer.world.device, trainer.best_detections) if conclude else trained
