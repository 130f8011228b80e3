"""A run that is ready to start or to continue."""

from dataclasses import dataclass

import torch

from detector.config.card import ModelCard
from detector.config.settings import TrainSettings
from detector.data.records import Dataset, Images, Split
from detector.model.detector import Detector
from detector.stored.run_record import RunRecord
from detector.stored.runs import Progress
from detector.training.distillation.features import Features
from detector.training.distillation.objective import Distillation
from detector.training.distillation.teachers import open_teacher
from detector.training.distributed import World
from detector.training.objective import Objective


@dataclass(frozen=True)
class Setup:
    settings: TrainSettings  # as the run's config.yaml has them
    record: RunRecord
    dataset: Dataset
    model: Detector
    progress: Progress
    training: Split  # the data set's, or its tiles
    unlabelled: Images | None  # the same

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
                return Objective(self.model, recipe, self.record.kept_classes, self.training)
            labelled = recipe.batch // world.size
            return Distillation(self.model, recipe, self.record.kept_classes, self.training, features, labelled)

    def _teachers_features(self, device: torch.device) -> Features:
        teacher = open_teacher(str(self.settings.teacher), max(self.card.imgsz))
        images = self.training.images
        features = Features(teacher, images if self.unlabelled is None else images.joined(self.unlabelled))
        features.open(device)
        return features
