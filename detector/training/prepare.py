"""Turn settings into a run that is ready to start. Every refusal comes from here, before anything is written."""

import logging
import math
from dataclasses import dataclass

import torch

from detector.config.card import ModelCard
from detector.config.data_source import Data
from detector.config.recipe import Recipe, fit_recipe
from detector.config.settings import TrainSettings
from detector.data.advice import training_warnings, untrained_classes
from detector.data.records import Dataset, Images, Split
from detector.data.resume import record_data
from detector.data.sampling.tiled import cut_images, cut_split
from detector.data.splitting.hold_out import open_for_training
from detector.data.splitting.lineage import merged, remember
from detector.data.unlabelled import open_unlabelled
from detector.data.videos import sequences
from detector.errors import UserError, some
from detector.loss.iou import make_box_loss
from detector.model.builder import build
from detector.model.detector import Detector
from detector.model.summary import warn_of_cost
from detector.preprocess.letterbox import check_size
from detector.runtime.files import file_digest
from detector.runtime.hardware import fast_dtype
from detector.stored.checkpoint import Checkpoint
from detector.stored.runs import Progress, RunRecord, plain_settings, trained_on
from detector.training import fitting
from detector.training.capacity import USUAL, float16_works, images_that_fit
from detector.training.distillation.features import Features
from detector.training.distillation.objective import Distillation
from detector.training.distillation.teachers import open_teacher, teacher_identity, teacher_weights
from detector.training.distributed import World
from detector.training.holding import intact_nodes, without_holding
from detector.training.objective import Objective
from detector.weights import transfer
from detector.weights.loading import Start, choose_start, settle_start

log = logging.getLogger(__name__)

ALONE = World(torch.device("cpu"))
VALIDATIONS = 10  # in a run, unless --val-every is given
_SHOWN_AS_FITTED = "batch", "accumulate", "lr", "weight_decay", "warmup", "progressive"


@dataclass(frozen=True)
class Setup:
    settings: TrainSettings
    record: RunRecord
    dataset: Dataset
    model: Detector
    progress: Progress
    training: Split  # the data set's, or its tiles
    unlabelled: Images | None  # the same
    max_batch: int = USUAL  # that one process can take at once

    @property
    def card(self) -> ModelCard:
        """What the run's weights store."""
        return self.record.card

    def objective(self, world: World) -> Objective:
        """With a teacher, this fills the cache of its features."""
        recipe = self.record.recipe
        features = None if self.settings.teacher is None else self._teachers_features(world.device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)  # for the objective's own layers
            if features is None:
                return Objective(self.model, recipe, self.record.kept_classes)
            labelled = recipe.batch // world.size
            return Distillation(self.model, recipe, self.record.kept_classes, features, labelled)

    def _teachers_features(self, device: torch.device) -> Features:
        teacher = open_teacher(str(self.settings.teacher), max(self.card.imgsz))
        images = self.training.images
        features = Features(teacher, images if self.unlabelled is None else images.joined(self.unlabelled))
        features.open(device)
        return features


@dataclass(frozen=True)
class _Network:
    model: Detector
    loaded: set[str]  # the names of its tensors that were trained before
    known_classes: list[str]  # which keep their rows from the starting weights
    pretrained: bool  # as in the model card, where the start fits the network well
    is_intact: bool  # whether it has the start's nodes and attention, and at most more attention


def prepare(settings: TrainSettings, world: World = ALONE, dataset: Dataset | None = None, runs: int = 1) -> Setup:
    """A new run. A `dataset` that is given keeps the splits that it has. `runs` are to share the device."""
    data = settings.require_data()
    settings = settle_start(settings)
    start = choose_start(settings)
    imgsz = settings.imgsz or start.imgsz

    # Mistakes in the settings show in a moment, and checking a large data set takes minutes.
    make_box_loss(settings.box_loss)
    stride = build(start.architecture, 1, name=start.name).stride
    check_size((imgsz, imgsz), stride, 2)  # BatchNorm needs several positions
    card = fitting.inherit_card(settings, start.checkpoint, start.architecture)
    lineage = _lineage(settings, start.checkpoint)

    dataset = dataset or _open_data(data, lineage, start.checkpoint)
    pixel_range = fitting.fit_pixel_range(settings, card.preprocess.pixel_range, dataset)
    dataset = dataset.with_pixel_range(pixel_range)
    imgsz, tile = fitting.fit_input(settings, dataset.splits["train"], imgsz, card.preprocess.tile, stride)
    whole_unlabelled = unlabelled_images(settings, dataset)
    training, unlabelled = tiles_of(dataset, whole_unlabelled, tile)
    card = card.with_options(pixel_range=pixel_range, tile=tile)
    card = fitting.fit_caps(settings, card, [training] if tile else list(dataset.splits.values()))
    lineage = extend_lineage(lineage, dataset, whole_unlabelled)
    card = card.model_copy(update={"classes": dataset.classes, "imgsz": (imgsz, imgsz), "trained_on": lineage})

    network = _start_network(settings, start, dataset)
    model = network.model
    card = card.model_copy(update={"pretrained": network.pretrained})
    warn_of_cost(model, card.imgsz)
    _check_videos(model, settings, dataset)
    kept_classes = _kept_classes(settings, dataset, network.known_classes)

    settings = _with_choices(settings, card, dataset, from_weights=start.checkpoint is not None)
    if not network.is_intact:
        settings = without_holding(settings)
    settings = _with_working_precision(settings, model, imgsz, world)
    batch_parts = 1 if unlabelled is None else 2
    max_batch = max(images_that_fit(model, imgsz, settings.amp, world.device, runs) // batch_parts, 1)
    recipe = fit_recipe(settings, len(training), imgsz, stride, world.size, max_batch, model.frames, network.pretrained)
    transfer.freeze(model, intact_nodes(model, network.loaded, recipe.hold_stride))
    settings = _with_fitted_values(settings, recipe, start.architecture.scale)
    _warn_of_data(dataset.with_train(training), recipe, stride, kept_classes)

    weights = start.checkpoint and start.checkpoint.source
    record = RunRecord(
        settings=plain_settings(settings),
        architecture=start.architecture,
        recipe=recipe,
        card=card,
        data=record_data(dataset, unlabelled, ordered=model.frames > 1),
        weights=file_digest(weights) if weights else None,
        teacher=None if settings.teacher is None else teacher_identity(settings.teacher),
        kept_classes=kept_classes,
        processes=world.size,
    )
    progress = Progress(
        tensors={},
        history=[],
        lr_scales={name: recipe.loaded_lr for name, _ in model.named_parameters() if name in network.loaded},
        frozen=[name for name, parameter in model.named_parameters() if not parameter.requires_grad],
    )
    return Setup(
        settings=settings,
        record=record,
        dataset=dataset,
        model=model,
        progress=progress,
        training=training,
        unlabelled=unlabelled,
        max_batch=max_batch,
    )


def _lineage(settings: TrainSettings, start: Checkpoint | None) -> str:
    """The images that the starting weights and the teacher have trained on."""
    if settings.teacher is None and settings.unlabelled is not None:
        raise UserError("--unlabelled images are learnt from only through a teacher. Add --teacher dinov2.")
    teacher = None if settings.teacher is None else teacher_weights(settings.teacher)
    return merged(*(trained_on(ancestor) for ancestor in (start, teacher) if ancestor))


def _open_data(data: Data, lineage: str, start: Checkpoint | None) -> Dataset:
    dataset = open_for_training(data, [lineage])
    if dataset.held_out is not None and start and not start.foreign and not lineage:
        log.warning(
            f"{start.source} does not say which images it trained on. If any are in {data}, they may be held out, "
            "and flatter the scores. A validation split of new images avoids that."
        )
    return dataset


def extend_lineage(lineage: str, dataset: Dataset, unlabelled: Images | None) -> str:
    """With the images that this run trains on."""
    lineage = remember(lineage, dataset.splits["train"].images)
    return lineage if unlabelled is None else remember(lineage, unlabelled)


def unlabelled_images(settings: TrainSettings, dataset: Dataset) -> Images | None:
    return None if settings.unlabelled is None else open_unlabelled(settings.unlabelled, dataset)


def tiles_of(dataset: Dataset, unlabelled: Images | None, tile: int) -> tuple[Split, Images | None]:
    """The training split and the unlabelled images, as samples are drawn from them."""
    training = dataset.splits["train"]
    if not tile:
        return training, unlabelled
    return cut_split(training, tile), None if unlabelled is None else cut_images(unlabelled, tile)[0]


def _start_network(settings: TrainSettings, start: Start, dataset: Dataset) -> _Network:
    checkpoint = start.checkpoint
    backbone = start.architecture.spec.backbone
    in_checkpoint = checkpoint is not None and checkpoint.architecture.spec.backbone == backbone
    download = bool(backbone and backbone.pretrained and not in_checkpoint)
    model = build(start.architecture, len(dataset.classes), settings.seed, download, start.name)
    loaded = {name for name in model.state_dict() if download and name.startswith("backbone.")}
    known_classes = []
    pretrained = False
    is_intact = False
    if checkpoint:
        transferred = transfer.transfer(model, dataset.classes, checkpoint)
        transfer.report(transferred, checkpoint, dataset.classes)
        loaded.update(transferred.loaded)
        known_classes = transferred.kept_classes
        same_activation = checkpoint.architecture.spec.activation == start.architecture.spec.activation
        fits_well = same_activation and transferred.fit >= transfer.POOR_MATCH
        pretrained = fits_well and (checkpoint.foreign or checkpoint.card.pretrained)
        lost_layers = any(name.startswith("nodes.") for name in transferred.left_out)
        is_intact = not lost_layers and intact_nodes(model, loaded) == list(model.named_nodes)
    if settings.freeze and not loaded:
        raise UserError("--freeze would hold random weights fixed. Add --weights, or leave it out.")
    transfer.freeze(model, settings.freeze)
    return _Network(model=model, loaded=loaded, known_classes=known_classes, pretrained=pretrained, is_intact=is_intact)


def _check_videos(model: Detector, settings: TrainSettings, dataset: Dataset) -> None:
    if model.frames == 1:
        return
    training = dataset.splits["train"]
    if len(sequences(training.images)) == len(training):
        raise UserError(
            f"Temporal attention learns from earlier frames, and {settings.data} has no videos. Give its images "
            "'video_id' and 'frame_id', as in COCO-VID, or use MOT folders, or choose a model without it."
        )
    if settings.unlabelled is not None:
        raise UserError("--unlabelled images are stills, which a model with temporal attention does not train on.")


def _kept_classes(settings: TrainSettings, dataset: Dataset, known_classes: list[str]) -> list[int]:
    names = [category.name for category in dataset.classes]
    untrained = untrained_classes(dataset.splits["train"], len(names))
    kept = [label for label in untrained if settings.keep_classes and names[label] in known_classes]
    if kept:
        log.info(
            f"The data has no training boxes of {some([names[label] for label in kept])}, which the starting weights "
            "know. The run keeps what they know of them. With --keep-classes false they are trained as background."
        )
    return kept


def _warn_of_data(dataset: Dataset, recipe: Recipe, stride: int, kept_classes: list[int]) -> None:
    imgsz = recipe.imgsz_schedule[-1]
    problems = training_warnings(
        dataset, imgsz, recipe.flip, stride, flipud=recipe.flipud, rotate90=recipe.rotate90, kept=kept_classes
    )
    for problem in problems:
        log.warning(str(problem))


def _with_choices(settings: TrainSettings, card: ModelCard, dataset: Dataset, from_weights: bool) -> TrainSettings:
    """With what the weights and the data decide, as if the user had given it."""
    choices = {name: value for name, value in fitting.changed_flags(card).items() if getattr(settings, name) is None}
    choices.pop("max_det", None)  # as a flag, it would set the cap of the scores too
    choices["flip"] = fitting.fit_flip(settings, dataset)
    if from_weights and settings.progressive is None:
        choices["progressive"] = False
    return settings.model_copy(update=choices)


def _with_working_precision(settings: TrainSettings, model: Detector, imgsz: int, world: World) -> TrainSettings:
    needs_trial = settings.amp and fast_dtype(world.device) == torch.float16
    if all(world.gather(not needs_trial or float16_works(model, imgsz, world.device))):
        return settings
    log.info("A trial step in float16 gave NaN on this GPU, so the run uses --amp false.")
    return settings.model_copy(update={"amp": False})


def _with_fitted_values(settings: TrainSettings, recipe: Recipe, scale: str) -> TrainSettings:
    """So that the run's config.yaml shows them, and trains the same run again."""
    val_every = math.ceil(recipe.epochs / VALIDATIONS) if settings.val_every is None else settings.val_every
    if settings.patience and not val_every:
        raise UserError("--patience needs validation, which --val-every 0 turns off. Drop one of them.")
    fitted = {key: getattr(recipe, key) for key in _SHOWN_AS_FITTED}
    fitted |= {"imgsz": recipe.imgsz_schedule[-1], "scale": scale, "val_every": val_every}
    return settings.model_copy(update=fitted)
