"""`detector train`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from detector.config.settings import DEMOS, ExportSettings, TrainSettings
from detector.data.records import Dataset
from detector.errors import RunError, UserError
from detector.evaluation.scores import Scores
from detector.evaluation.validation import score_weights
from detector.runtime.files import claim_folder, sole_writer
from detector.runtime.hardware import choose_device
from detector.runtime.memory import is_out_of_memory
from detector.stored.runs import RunFolder
from detector.training.distributed import World, join_world
from detector.training.loggers import open_loggers, require_loggers
from detector.training.plots import plot_curves
from detector.training.prepare import Setup, prepare, prepare_resumed
from detector.training.trainer import Trainer, best_row

log = logging.getLogger(__name__)

FEW_IMAGES = 10_000


@dataclass(frozen=True)
class Trained:
    """A finished run: its folder, its weights files and their scores."""

    out: Path
    last: Path
    best: Path
    epochs: int  # that were run, which early stopping may cut short
    best_epoch: int
    scores: Scores | None  # of `best`; None without validation
    onnx: Path | None


def train(settings: TrainSettings, dataset: Dataset | None = None, in_study: bool = False) -> Trained:
    """`dataset` is `settings.data`, for a caller that has opened it already. A study scores its runs itself."""
    require_loggers(settings.logger)
    if settings.resume and settings.out is None:
        raise UserError("--resume needs --out, the folder of the run to continue.")
    named = RunFolder(Path(settings.out).expanduser()) if settings.out is not None else None
    if named and named.path.exists() and not named.path.is_dir():
        raise UserError(f"--out {named.path} is a file. Name a folder.")
    record = named.read_record() if named and settings.resume else None
    if named and record:
        if named.holds_results():
            named.check_settings(record, settings)
        if not settings.plugin and record.settings["plugin"]:
            # A run's folder may come from someone else, so it names the files and never runs them by itself.
            log.info(f"This run was started with --plugin {' '.join(record.settings['plugin'])}.")
    device = choose_device(record.settings["device"] if record and settings.device == "auto" else settings.device)

    with join_world(device, settings.device) as world, ExitStack() as held:
        # A new folder is made only once the settings and the data have passed.
        locked = world.on_main(lambda: bool(named and named.path.exists() and _hold(named, settings.resume, held)))
        if named and settings.resume:
            setup = prepare_resumed(settings, named, world, dataset)
        else:
            setup = prepare(settings, world, dataset)
            _suggest_a_start(setup)
        if len(set(world.gather((len(setup.progress.history), setup.record.data)))) > 1:
            raise UserError("The processes see different data or checkpoints. Put --data and --out on shared storage.")
        folder = world.on_main(lambda: _begin(setup, named, locked, held))
        return _run(setup, folder, world, in_study)


def _run(setup: Setup, folder: RunFolder, world: World, in_study: bool) -> Trained:
    """The trainer holds the process group, so it must be gone before `join_world` destroys that."""
    names = setup.settings.logger if world.is_main else ()
    with (
        _running(setup, folder, world, in_study),
        open_loggers(names, folder.path, setup.record.settings, setup.progress.history) as loggers,
    ):
        trainer = Trainer(setup, folder, world, loggers)
        trainer.run()
        return world.on_main(lambda: _finish(trainer, in_study))


def _suggest_a_start(setup: Setup) -> None:
    settings, images = setup.settings, len(setup.dataset.splits["train"])
    from_scratch = not (setup.progress.lr_scales or settings.teacher)
    if from_scratch and images < FEW_IMAGES and settings.data not in DEMOS:
        log.info(
            f"This run starts from scratch. On {images:,} images, `--weights yolo26n.pt` (AGPL-3.0) or "
            "`--teacher dinov2` (Apache 2.0) should do far better. Each downloads its weights once."
        )


def _hold(folder: RunFolder, resume: bool, held: ExitStack) -> bool:
    held.enter_context(sole_writer(folder.path))
    if folder.holds_results() and not resume:
        raise UserError(f"{folder.path} already holds a run. Add --resume to continue it, or choose another --out.")
    return True


def _begin(setup: Setup, named: RunFolder | None, locked: bool, held: ExitStack) -> RunFolder:
    folder = named or RunFolder(claim_folder(Path("runs/train")))
    if not locked:
        _hold(folder, False, held)
    if not setup.progress.history:
        folder.write_record(setup.record)
    return folder


@contextmanager
def _running(setup: Setup, folder: RunFolder, world: World, in_study: bool) -> Iterator[None]:
    """Set the process up for speed, and turn the ways that a run can be cut short into advice."""
    recipe, done = setup.record.recipe, len(setup.progress.history)
    unit = "tiles" if setup.settings.tile else "images"
    log.info(
        f"{f'Resuming after epoch {done}' if done else 'Training'} on {len(setup.training):,} {unit} of "
        f"{len(setup.dataset.classes)} classes, on {world.device}: {recipe.epochs} epochs, batch {recipe.batch}, "
        f"{recipe.imgsz_schedule[-1]} px. Writing to {folder.path}."
    )
    again = "the same `detector ablate` command" if in_study else f"`detector train --resume --out {folder.path}`"
    resume = f"Continue with {again}."
    tuned, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with torch.random.fork_rng(devices=[world.device] if world.device.type == "cuda" else []):
            yield
    except KeyboardInterrupt:
        log.warning(f"Stopped. {resume}")
        raise
    except OSError as error:
        raise RunError(
            f"{error}. The last good checkpoint is kept. Fix that, such as by freeing space. {resume}"
        ) from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(
            f"Out of memory on {world.device}. Lower --batch (now {recipe.batch}; --accumulate makes up for it), "
            f"--imgsz (now {recipe.imgsz_schedule[-1]}), --scale or --cache, or keep dense attention at stride 32."
        ) from None
    finally:
        torch.backends.cudnn.benchmark = tuned


def _finish(trainer: Trainer, in_study: bool) -> Trained:
    folder, dataset, history = trainer.folder, trainer.setup.dataset, trainer.history
    plot_curves(history, folder.path / "curves.png")
    scores = onnx = None
    if trainer.settings.val_every and not in_study:
        given = {"device": str(trainer.world.device), "out": folder.path, "max_det": trainer.settings.max_det}
        scores, _ = score_weights(folder.best, dataset.splits["val"], dataset.classes, **given)
    if trainer.settings.export or (trainer.settings.export is None and scores):
        from detector.deploy.export import export  # a run that does not export need not import ONNX

        try:
            onnx = export(ExportSettings(weights=folder.best)).file
        except (UserError, RunError) as error:
            log.warning(f"The run is complete, but has no ONNX file: {error}")
    return Trained(folder.path, folder.last, folder.best, len(history), best_row(history)["epoch"], scores, onnx)
