"""Turn a run's folder into a run that is ready to continue, or refuse by naming what has changed."""

import os
import re
import shlex
from dataclasses import replace
from typing import Any

from detector.config.class_mapping import ClassMapping
from detector.config.plan import Plan
from detector.config.schema import flag_of
from detector.config.settings import TrainSettings, laid_over
from detector.data.records import Dataset
from detector.data.resume import DataRecord, record_data
from detector.data.splitting.hold_out import open_for_training
from detector.errors import UserError, some
from detector.model.builder import build
from detector.runtime.files import file_digest
from detector.stored.checkpoint import Checkpoint
from detector.stored.migrations.fingerprints import upgraded_data, with_stored_classes
from detector.stored.run_record import FREE, RunRecord
from detector.stored.runs import RunFolder
from detector.training import inputs
from detector.training.distillation.teachers import teacher_identity
from detector.training.distributed import World
from detector.training.prepare import prepare
from detector.training.setup import Setup
from detector.weights.architecture import choose_architecture
from detector.weights.loading import as_weights, weights_file

_MOVABLE = frozenset({"data", "weights", "teacher", "unlabelled"})


def prepare_resumed(
    given: TrainSettings, folder: RunFolder, world: World, dataset: Dataset | None = None, plan: Plan | None = None
) -> Setup:
    """The run in a folder, from its last checkpoint, or afresh if it has none."""
    if not folder.holds_results():  # there is nothing to lose, so any setting may change
        stored = folder.read_settings()
        settings = given if stored is None else _laid_over(stored, given, given.model_fields_set, folder)
        return prepare(settings, world, dataset, plan)
    record = folder.read_record(given.data)
    if record is None:
        raise UserError(f"{folder.path} has weights but no run.json, so it cannot resume. Use another --out.")
    given = as_weights(given)
    settings = _laid_over(record.settings, given, given.model_fields_set & (FREE | _MOVABLE), folder)
    _check_settings(given, record, folder)
    _check_model(given, settings, record, folder)
    if world.size != record.processes:
        raise _changed(folder, f"it ran on {record.processes} processes, and now on {world.size}")
    if record.teacher != (None if settings.teacher is None else teacher_identity(settings.teacher)):
        raise _changed(folder, "--teacher is not the one that it started with")

    # It has begun, and any edit is refused below.
    data = replace(
        settings.require_data(), allow_incomplete=True, mapping=ClassMapping(), stored_mapping=record.card.mapping
    )
    dataset = dataset or open_for_training(data, held_out=record.data.held_out)
    dataset = with_stored_classes(dataset, record).with_pixel_range(record.card.preprocess.pixel_range)
    _check_classes(dataset, settings, record, folder)
    whole_unlabelled = inputs.unlabelled_images(settings, dataset)
    unlabelled = inputs.unlabelled_samples(whole_unlabelled, record.card.preprocess.tile)
    data_now = record_data(dataset, unlabelled, ordered=record.recipe.clip_frames > 1)
    _check_data(upgraded_data(record.data, data_now), data_now, settings, folder)
    if not folder.has_progress():
        return prepare(settings, world, dataset, plan)
    lineage = inputs.extend_lineage(record.card.trained_on, dataset, whole_unlabelled)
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
        training=inputs.training_samples(dataset, card.preprocess.tile),
        unlabelled=unlabelled,
    )


def _laid_over(stored: dict[str, Any], given: TrainSettings, keys: set[str], folder: RunFolder) -> TrainSettings:
    asked = {key: value for key, value in given if key in keys and value is not None}
    return laid_over(TrainSettings, stored, asked, str(folder.path))


def _check_settings(given: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    changes = record.changes_in(given)
    device = record.settings["device"]
    if len({_device_kind(device), _device_kind(given.device)} - {"auto"}) > 1:  # another GPU is no change
        changes.append(f"--device was {device!r} and is now {given.device!r}")
    if changes:
        raise _changed(folder, "; ".join(changes))


def _device_kind(device: str | int) -> str:
    return re.sub(r"^(cuda:)?\d+$", "cuda", str(device))


def _check_model(given: TrainSettings, settings: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    """Refuse other weights or another network. Files that the run began from need not still exist."""
    if given.weights is not None:
        file = weights_file(given.weights)
        is_missing = file is not None and not os.path.isfile(file)
        if is_missing or (file and file_digest(file)) != record.weights:
            raise _changed(folder, f"--weights {given.weights} is not what it started from")
    named = {key: getattr(given, key) for key in ("model", "attention", "scale") if getattr(given, key)}
    if not named:
        return
    stored = record.architecture
    base = Checkpoint(architecture=stored, card=record.card, tensors={}) if given.model is None else None
    asked = choose_architecture(settings.model_copy(update=named), base)
    if (asked.spec, asked.scale) != (stored.spec, stored.scale):
        raise _changed(folder, f"{' with '.join(map(flag_of, named))} describes another network")


def _check_classes(dataset: Dataset, settings: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    names = [category.name for category in dataset.classes]
    trained_names = [category.name for category in record.card.classes]
    if names != trained_names:
        sources = settings.require_data().locations
        command = shlex.join(["detector", "train", "--weights", str(folder.last), "--data", *sources])
        raise UserError(
            f"{folder.path} cannot resume: it trained on the classes {some(trained_names, 8)}, and its data now has "
            f"{some(names, 8)}. Fine-tune its weights on them with `{command}`."
        )


def _check_data(stored: DataRecord, now: DataRecord, settings: TrainSettings, folder: RunFolder) -> None:
    if stored.fingerprint != now.fingerprint:
        raise _changed(folder, f"--data {settings.require_data()} has other images or labels than it started with")
    if stored.unlabelled != now.unlabelled:
        raise _changed(folder, f"--unlabelled {settings.unlabelled} has other images than it started with")
    if stored.videos != now.videos:
        raise _changed(folder, f"--data {settings.require_data()} has its frames in other videos or in another order")


def _changed(folder: RunFolder, what: str) -> UserError:
    return UserError(f"{folder.path} cannot resume: {what}. Resume with --out alone, or start anew in another folder.")
