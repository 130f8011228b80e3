"""Turn settings into a run that is ready to start. Every refusal comes from here, before anything is written."""

import hashlib
import logging
import math
import os
from dataclasses import dataclass

import torch

from detector.config.card import NEW_RUN_OPTIONS, ModelCard, given_flags
from detector.config.recipe import fit_recipe
from detector.config.schema import parse
from detector.config.settings import TrainSettings
from detector.data.advice import training_warnings
from detector.data.records import Dataset, Images, Split
from detector.data.resume import open_to_resume
from detector.data.sampling.tiled import cut_images, cut_split
from detector.data.splitting.hold_out import open_for_training
from detector.data.unlabelled import open_unlabelled
from detector.data.videos import sequences
from detector.errors import UserError
from detector.loss.criterion import Criterion
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.summary import warn_of_cost
from detector.preprocess.letterbox import check_size
from detector.runtime.files import file_digest
from detector.stored.checkpoint import Checkpoint
from detector.stored.runs import FREE, Progress, RunFolder, RunRecord, plain_settings
from detector.training.capacity import images_that_fit
from detector.training.distillation.features import Features
from detector.training.distillation.objective import Distillation
from detector.training.distillation.teachers import open_teacher, teacher_identity
from detector.training.distributed import World
from detector.training.objective import Objective
from detector.weights import transfer
from detector.weights.download import locate_weights
from detector.weights.loading import choose_architecture, choose_start

log = logging.getLogger(__name__)

ALONE = World(torch.device("cpu"))


@dataclass(frozen=True)
class Setup:
    settings: TrainSettings
    record: RunRecord
    dataset: Dataset
    model: Detector
    progress: Progress
    training: Split  # the data set's, or its tiles
    unlabelled: Images | None

    @property
    def card(self) -> ModelCard:
        """What the run's weights store."""
        side = self.record.recipe.imgsz_schedule[-1]
        card = ModelCard(classes=self.dataset.classes, imgsz=(side, side))
        fitted = {"rect": self.record.recipe.rect, "pixel_range": self.dataset.pixel_range}
        return card.with_options(**NEW_RUN_OPTIONS | given_flags(self.settings) | fitted)

    def objective(self, world: World) -> Objective:
        """With a teacher, this fills the cache of its features."""
        recipe = self.record.recipe
        if self.settings.teacher is None:
            return Objective(self.model, recipe)
        images = self.training.images
        teacher = open_teacher(self.settings.teacher, recipe.imgsz_schedule[-1])
        features = Features(teacher, images if self.unlabelled is None else images.joined(self.unlabelled))
        features.open(world.device)
        return Distillation(self.model, recipe, features, recipe.batch // world.size, self.settings.seed)


def prepare(settings: TrainSettings, world: World = ALONE, dataset: Dataset | None = None) -> Setup:
    """A new run."""
    data = settings.require_data()
    start, architecture, name, stored_imgsz = choose_start(settings)
    imgsz = settings.imgsz or stored_imgsz
    inherited = start.card.stated() if start and not start.foreign else {}
    options = NEW_RUN_OPTIONS | inherited | given_flags(settings)
    settings = settings.model_copy(update=given_flags(options.items()))
    Criterion(settings, ())  # refuses an unknown box loss
    # The model's mistakes show in a moment, and checking a large data set takes minutes.
    check_size((imgsz, imgsz), build(architecture, 1, name=name).stride, least=2)  # BatchNorm needs several positions

    dataset = dataset or open_for_training(data)
    unlabelled, teaching = _teaching(settings, dataset)
    backbone = architecture.spec.backbone
    download = bool(backbone and backbone.pretrained and not (start and start.architecture.spec.backbone == backbone))
    model = build(architecture, len(dataset.classes), settings.seed, download, name)
    loaded = {key for key in model.state_dict() if download and key.startswith("backbone.")}
    if start:
        done = transfer.transfer(model, dataset.classes, start)
        transfer.report(done, start, dataset.classes)
        loaded.update(done.loaded)
    if settings.freeze and not loaded:
        raise UserError("--freeze would hold random weights fixed. Add --weights, or leave it out.")
    transfer.freeze(model, settings.freeze)
    warn_of_cost(model, (imgsz, imgsz))
    training, videos = _training_split(settings, dataset), _videos(model, settings, dataset)
    for problem in training_warnings(dataset.with_train(training), imgsz, settings.flip, model.stride):
        log.warning(str(problem))

    fits = images_that_fit(model, imgsz, settings.amp, world.device) // (1 if unlabelled is None else 2)
    if start and settings.progressive is None:
        settings = settings.model_copy(update={"progressive": False})
    recipe = fit_recipe(settings, len(training), imgsz, model.stride, world.size, max(fits, 1), model.frames)
    val_every = math.ceil(recipe.epochs / 10) if settings.val_every is None else settings.val_every
    if settings.patience and not val_every:
        raise UserError("--patience needs validation, which --val-every 0 turns off. Drop one of them.")
    fitted = {key: getattr(recipe, key) for key in ("batch", "accumulate", "lr", "weight_decay", "warmup")}
    fitted |= {"imgsz": imgsz, "scale": architecture.scale, "val_every": val_every, "progressive": recipe.progressive}
    digest = file_digest(start.source) if start and start.source else None
    settings = settings.model_copy(update=fitted)
    record = RunRecord(
        plain_settings(settings), architecture, recipe, dataset.fingerprint(), digest, world.size, teaching, videos
    )
    lr_scales = {key: recipe.loaded_lr for key, _ in model.named_parameters() if key in loaded}
    frozen = [key for key, parameter in model.named_parameters() if not parameter.requires_grad]
    return Setup(settings, record, dataset, model, Progress({}, [], lr_scales, frozen), training, unlabelled)


def prepare_resumed(given: TrainSettings, folder: RunFolder, world: World, dataset: Dataset | None = None) -> Setup:
    """The run in a folder, from its last checkpoint, or afresh if it has none."""
    record = folder.read_record()
    if record is None:
        if folder.holds_run():
            raise UserError(f"{folder.path} has weights but no run.json, so it cannot resume. Use another --out.")
        return prepare(given, world, dataset)
    if not folder.holds_results():
        return prepare(_restarted(record, given, folder), world, dataset)
    folder.check_settings(record, given)
    asked = {
        key: getattr(given, key)
        for key in given.model_fields_set & (FREE | {"data", "weights", "teacher", "unlabelled"})
    }
    settings = parse(
        TrainSettings, record.settings | {k: v for k, v in asked.items() if v is not None}, str(folder.path)
    )
    _check_start(given, settings, record, folder)
    if world.size != record.processes:
        raise folder.refuse_change(f"it ran on {record.processes} processes, and now on {world.size}")
    dataset = open_to_resume(str(settings.data), record.data, released=record.format == 1, opened=dataset)
    if dataset is None:
        raise folder.refuse_change(f"--data {settings.data} has other images, labels or classes than it started with")
    if not folder.has_progress():
        return prepare(settings, world, dataset)
    unlabelled, teaching = _teaching(settings, dataset)
    if teaching != record.teaching:
        raise folder.refuse_change("--teacher or --unlabelled does not hold what it started with")
    progress = folder.read_progress()
    model = build(record.architecture, len(dataset.classes), name=str(folder.path))
    for key, parameter in model.named_parameters():
        parameter.requires_grad_(key not in progress.frozen and parameter.requires_grad)
    if _videos(model, settings, dataset) != record.videos:
        raise folder.refuse_change(f"the frames of --data {settings.data} are in other videos or another order")
    return Setup(settings, record, dataset, model, progress, _training_split(settings, dataset), unlabelled)


def _training_split(settings: TrainSettings, dataset: Dataset) -> Split:
    return cut_split(dataset.splits["train"], settings.tile) if settings.tile else dataset.splits["train"]


def _videos(model: Detector, settings: TrainSettings, dataset: Dataset) -> str | None:
    """For a model with a frame memory, a fingerprint of the frames' order."""
    if model.frames == 1:
        return None
    videos = sequences(dataset.splits["train"].images)
    if len(videos) == len(dataset.splits["train"]):
        raise UserError(
            f"Temporal attention learns from earlier frames, and {settings.data} has no videos. Give its images "
            "'video_id' and 'frame_id', as in COCO-VID, or use MOT folders, or choose a model without it."
        )
    if settings.unlabelled is not None:
        raise UserError("--unlabelled images are stills, which a model with temporal attention does not train on.")
    return hashlib.sha256(repr(sorted(video.tolist() for video in videos)).encode()).hexdigest()


def _teaching(settings: TrainSettings, dataset: Dataset) -> tuple[Images | None, str | None]:
    """The unlabelled images, and a fingerprint of them and the teacher."""
    if settings.teacher is None:
        if settings.unlabelled is not None:
            raise UserError("--unlabelled images are learnt from only through a teacher. Add --teacher dinov2.")
        return None, None
    teacher = teacher_identity(settings.teacher)
    if settings.unlabelled is None:
        return None, teacher
    images = open_unlabelled(settings.unlabelled, dataset)
    images = cut_images(images, settings.tile)[0] if settings.tile else images
    return images, f"{teacher}/{hashlib.sha256(images.digests.tobytes()).hexdigest()}"


def _restarted(record: RunRecord, given: TrainSettings, folder: RunFolder) -> TrainSettings:
    """A run with no checkpoint has nothing to lose, so any setting may change."""
    asked = {key: value for key, value in given if key in given.model_fields_set and value is not None}
    return parse(TrainSettings, record.settings | asked, str(folder.path))


def _check_start(given: TrainSettings, settings: TrainSettings, record: RunRecord, folder: RunFolder) -> None:
    """Refuse other weights or another network. Files that the run began from need not still exist."""
    if given.weights is not None:
        path = locate_weights(given.weights)
        if not os.path.isfile(path) or file_digest(path) != record.weights:
            raise folder.refuse_change(f"--weights {given.weights} is not the file that it started from")
    named = [key for key in ("model", "attention", "scale") if getattr(given, key)]
    if named:
        changed = settings.model_copy(update={key: getattr(given, key) for key in named})
        base = Checkpoint(record.architecture, ModelCard(classes=[], imgsz=(1, 1)), {}) if given.model is None else None
        asked = choose_architecture(changed, base)
        if (asked.spec, asked.scale) != (record.architecture.spec, record.architecture.scale):
            raise folder.refuse_change(f"{' with '.join(f'--{key}' for key in named)} describes another network")
