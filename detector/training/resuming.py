"""Turn a run's folder into a run that is ready to continue, or refuse by naming what has changed."""

import logging
import os
import shlex
from typing import Any

from detector.config.schema import flag_of, parse
from detector.config.settings import TrainSettings
from detector.data.records import Dataset
from detector.data.resume import DataRecord, record_data
from detector.data.splitting.hold_out import open_for_training
from detector.errors import UserError, some
from detector.model.builder import build
from detector.runtime.files import file_digest
from detector.stored.checkpoint import Checkpoint
from detector.stored.runs import FREE, RunFolder, RunRecord
from detector.training.distillation.teachers import teacher_identity
from detector.training.distributed import World
from detector.training.prepare import Setup, extend_lineage, prepare, tiles_of, unlabelled_images
from detector.weights.loading import as_weights, choose_architecture, weights_file

log = logging.getLogger(__name__)

_MOVABLE = frozenset({"data", "weights", "teacher", "unlabelled"})


def prepare_resumed(given: TrainSettings, folder: RunFolder, world: World, dataset: Dataset | None = None) -> Setup:
    """The run in a folder, from its last checkpoint, or afresh if it has none."""
    if not folder.holds_results():  # there is nothing to lose, so any setting may change
        stored = folder.read_settings()
        settings = given if stored is None else _laid_over(stored, given, given.model_fields_set, folder)
        return prepare(settings, world, dataset)
    record = folder.read_record(given.data)
    if record is None:
        raise UserError(f"{folder.path} has weights but no run.json, so it cannot resume. Use another --out.")
    given = as_weights(given)
    settings = _laid_over(record.settings, given, given.model_fields_set & (FREE | _MOVABLE), folder)
    folder.check_settings(record, given)
    _check_start(given, settings, record, folder)
    if world.size != record.processes:
        raise folder.refuse_change(f"it ran on {record.processes} processes, and now on {world.size}")
    if record.teacher != (None if settings.teacher is None else teacher_identity(settings.teacher)):
        raise folder.refuse_change("--teacher is not the one that it started with")

    dataset = dataset or open_for_training(settings.require_data(), held_out=record.data.held_out)
    dataset = dataset.with_pixel_range(record.card.preprocess.pixel_range)
    _check_classes(dataset, settings, record, folder)
    whole_unlabelled = unlabelled_images(settings, dataset)
    training, unlabelled = tiles_of(dataset, whole_unlabelled, record.card.preprocess.tile)
    data_now = record_data(dataset, unlabelled, ordered=record.recipe.clip_frames > 1)
    _check_reading(record.data, data_now, settings, folder)
    if not folder.has_progress():
        return prepare(settings, world, dataset)
    lineage = extend_lineage(record.card.trained_on, dataset, whole_unlabelled)
    card = record.card.model_copy(update={"trained_on": lineage})

    progress = folder.read_progress()
    model = build(record.architecture, len(dataset.classes), name=str(folder.path))
    for name, parameter in model.named_parameters():
        if name in progress.frozen:
            parameter.requires_grad_(False)
    return Setup(
        settings=settings,
        record=record.model_copy(update={"card": card, "data": data_now}),
        dataset=dataset,
        model=model,
        progress=progress,
        training=training,
        unlabelled=unlabelled,
    )


def _laid_over(stored: dict[str, Any], given: TrainSettings, keys: set[str], folder: RunFolder) -> TrainSettings:
    asked = {key: value for key, value in given if key in keys and value is not None}
    return parse(TrainSettings, stored | asked, str(folder.path))


def _check_start(given: TrainSettings, settings: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    """Refuse other weights or another network. Files that the run began from need not still exist."""
    if given.weights is not None:
        file = weights_file(given.weights)
        is_missing = file is not None and not os.path.isfile(file)
        if is_missing or (file and file_digest(file)) != record.weights:
            raise folder.refuse_change(f"--weights {given.weights} is not what it started from")
    named = {key: getattr(given, key) for key in ("model", "attention", "scale") if getattr(given, key)}
    if not named:
        return
    stored = record.architecture
    base = Checkpoint(architecture=stored, card=record.card, tensors={}) if given.model is None else None
    asked = choose_architecture(settings.model_copy(update=named), base)
    if (asked.spec, asked.scale) != (stored.spec, stored.scale):
        raise folder.refuse_change(f"{' with '.join(map(flag_of, named))} describes another network")


def _check_classes(dataset: Dataset, settings: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    names = [category.name for category in dataset.classes]
    trained_names = [category.name for category in record.card.classes]
    if names != trained_names:
        command = shlex.join(["detector", "train", "--weights", str(folder.last), "--data", str(settings.data)])
        raise UserError(
            f"{folder.path} cannot resume: it trained on the classes {some(trained_names, 8)}, and its data now has "
            f"{some(names, 8)}. Fine-tune its weights on them with `{command}`."
        )


def _check_reading(stored: DataRecord, now: DataRecord, settings: TrainSettings, folder: RunFolder) -> None:
    if stored.reading == now.reading:
        return
    if stored.fingerprint != now.fingerprint:
        source = f"--data {settings.data}"
        change = "has other images or labels"
    elif stored.unlabelled != now.unlabelled:
        source = f"--unlabelled {settings.unlabelled}"
        change = "has other images"
    else:
        source = f"--data {settings.data}"
        change = "has its frames in other videos or in another order"
    if stored.was_edited(now):
        raise folder.refuse_change(f"{source} {change} than it started with")
    log.warning(
        f"{source} now reads differently from when an earlier release started this run: it {change}. The run "
        "continues on today's reading, which `detector check` shows."
    )
