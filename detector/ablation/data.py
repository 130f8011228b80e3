"""What a study's runs train on, and what they are scored on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from detector.config.settings import AblateSettings, TrainSettings
from detector.data.dataset import open_split
from detector.data.formats.split_names import split_name
from detector.data.records import Dataset, Split
from detector.data.splitting.folds import make_folds
from detector.data.splitting.hold_out import hold_out_of_train, open_for_training
from detector.errors import UserError
from detector.ops.categories import Category
from detector.stored.migrations.lineage import trained_on
from detector.training.distillation.teachers import teacher_weights
from detector.weights.loading import as_weights, open_weights, weights_file


@dataclass(frozen=True)
class StudyData:
    folds: list[Dataset]  # one, without cross-validation
    other_split: Dataset | None  # what is scored, where that is not `val`
    max_det: int | None  # the detections that count in each image and class, where a flag set that

    @property
    def result_name(self) -> str:
        """A run's folder is keyed by how it trains, so each other way to score it has a file of its own."""
        split = f"-{self.other_split.fingerprint()[:12]}" if self.other_split else ""
        max_det = f"-max-det-{self.max_det}" if self.max_det else ""
        return f"result{split}{max_det}.json"

    def scored(self, fold: int) -> tuple[Split, list[Category]]:
        dataset = self.other_split or self.folds[fold]
        *_, split = dataset.splits.values()
        return split, dataset.classes

    def within_train(self, seen: Sequence[str]) -> "StudyData":
        """The validation images are left alone, and a part of the training images takes their place."""
        try:
            return replace(self, folds=[hold_out_of_train(fold, seen) for fold in self.folds])
        except UserError as error:
            raise UserError(
                f"A search chooses on a part of the training images, and none can be spared: {error}"
            ) from None


def lineage(variants: Collection[TrainSettings]) -> list[str]:
    """What each file that a variant starts from, or is taught by, has been trained on."""
    files = {weights_file(settings.weights) for settings in variants}
    teachers = {settings.teacher for settings in variants}
    ancestors = [open_weights(file) for file in files if file]
    ancestors += filter(None, [teacher_weights(teacher) for teacher in teachers if teacher])
    return sorted(map(trained_on, ancestors))


def open_study_data(settings: AblateSettings, seen: Sequence[str]) -> StudyData:
    """All variants are scored on the same images, so no hold-out or fold has any of `seen`, their `lineage`."""
    weights = weights_file(as_weights(settings).weights)
    source = settings.require_data(*([open_weights(weights).card] if weights else []))
    scored_split = split_name(settings.split or "val")
    if settings.folds and scored_split != "val":
        raise UserError("--folds scores each fold on its own part of the images, so it takes no --split.")
    if settings.folds:
        folds = make_folds(open_for_training(source), settings.folds, seen)
    else:
        folds = [open_for_training(source, seen)]
    other_split = None
    if scored_split != "val":
        split, classes = open_split(source, scored_split)
        other_split = Dataset(source=folds[0].source, classes=classes, splits={scored_split: split}, problems=[])
    return StudyData(folds=folds, other_split=other_split, max_det=settings.max_det)
