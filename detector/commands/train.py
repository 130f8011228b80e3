"""`detector train`."""

from detector.config.settings import TrainSettings
from detector.training import run
from detector.training.run import Trained


def train(settings: TrainSettings) -> Trained:
    return run.train(settings)
