"""The images that a run trains on: check that they suit its model, cut them into tiles, and remember them."""

from detector.config.settings import TrainSettings
from detector.data.records import Dataset, Images, Split
from detector.data.sampling.tiled import cut_images, cut_split
from detector.data.splitting.lineage import merged, remember
from detector.data.unlabelled import open_unlabelled
from detector.data.videos import sequences
from detector.errors import UserError
from detector.stored.checkpoint import Checkpoint
from detector.stored.migrations.lineage import trained_on
from detector.training.distillation.teachers import teacher_weights


def inherited_lineage(settings: TrainSettings, checkpoint: Checkpoint | None) -> str:
    """The images that the pretrained weights and the teacher have trained on."""
    if settings.teacher is None and settings.unlabelled is not None:
        raise UserError("--unlabelled images are learnt from only through a teacher. Add --teacher dinov2.")
    teacher = None if settings.teacher is None else teacher_weights(settings.teacher)
    return merged(*(trained_on(ancestor) for ancestor in (checkpoint, teacher) if ancestor))


def extend_lineage(lineage: str, dataset: Dataset, unlabelled: Images | None) -> str:
    """With the images that this run trains on."""
    lineage = remember(lineage, dataset.splits["train"].images)
    return lineage if unlabelled is None else remember(lineage, unlabelled)


def unlabelled_images(settings: TrainSettings, dataset: Dataset) -> Images | None:
    return None if settings.unlabelled is None else open_unlabelled(settings.unlabelled, dataset)


def training_samples(dataset: Dataset, tile: int) -> Split:
    """The training images, or their tiles."""
    return cut_split(dataset.splits["train"], tile) if tile else dataset.splits["train"]


def unlabelled_samples(unlabelled: Images | None, tile: int) -> Images | None:
    return cut_images(unlabelled, tile)[0] if tile and unlabelled is not None else unlabelled


def require_videos(settings: TrainSettings, dataset: Dataset) -> None:
    """For a model with temporal attention."""
    training = dataset.splits["train"]
    if len(sequences(training.images)) == len(training):
        raise UserError(
            f"Temporal attention learns from earlier frames, and {dataset.source} has no videos. Give its images "
            "'video_id' and 'frame_id', as in COCO-VID, or use MOT folders, or choose a model without it."
        )
    if settings.unlabelled is not None:
        raise UserError("--unlabelled images are stills, which a model with temporal attention does not train on.")
