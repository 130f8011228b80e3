"""One run of a study: claim it, train it, score it, and store its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from detector.ablation.results import FORMAT
from detector.config.settings import AblateSettings, TrainSettings
from detector.data.dataset import open_split
from detector.data.formats.split_names import split_name
from detector.data.records import Dataset, Split
from detector.data.splitting.folds import make_folds
from detector.data.splitting.hold_out import open_for_training
from detector.errors import UserError, check_format
from detector.evaluation.resampling import draw_weights, weighted_ap
from detector.evaluation.scores import FIGURES
from detector.evaluation.validation import score_weights
from detector.ops.categories import Category
from detector.runtime.files import read_json, write_json
from detector.stored.runs import RunFolder
from detector.training.run import train

Result = dict[str, Any]


@dataclass(frozen=True)
class Question:
    """What the runs train on, and what they are scored on."""

    folds: list[Dataset]  # one, without cross-validation
    other_split: Dataset | None = None  # where that is not `val`

    @property
    def result_name(self) -> str:
        """A run's folder is keyed by its `train` and `val`, so a result on another split has a key of its own."""
        return f"result-{self.other_split.fingerprint()[:12]}.json" if self.other_split else "result.json"

    def scored(self, fold: int) -> tuple[Split, list[Category]]:
        dataset = self.other_split or self.folds[fold]
        return [*dataset.splits.values()][-1], dataset.classes


def open_question(settings: AblateSettings) -> Question:
    data, name = settings.require_data(), split_name(settings.split or "val")
    if settings.folds and name != "val":
        raise UserError("--folds scores each fold on its own part of the images, so it takes no --split.")
    dataset = open_for_training(data)
    if name == "val":
        return Question(make_folds(dataset, settings.folds) if settings.folds else [dataset])
    split, classes = open_split(data, name)
    return Question([dataset], Dataset(dataset.source, classes, {name: split}, []))


@dataclass(frozen=True)
class Job:
    variant: str
    seed: int
    settings: TrainSettings
    fold: int = 0
    code: str = ""  # its `code_key`
    record: str = ""  # the digest of its `RunRecord`
    result_name: str = "result.json"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.settings.out)))

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.seed}" + (f", fold {self.fold + 1}" if self.fold else "")


def stored_scores(job: Job) -> Result | None:
    path = job.folder.path / job.result_name
    if not path.exists():
        return None
    result = read_json(path, "The run's result")
    check_format(result, FORMAT, path)
    whole = all(isinstance(result.get(key), int | float) for key in FIGURES)
    details = [isinstance(result.get(key), dict) for key in ("per_class", "resampled")]
    if not whole or any(details) != all(details):
        raise UserError(f"{path} is damaged. Remove it, and the run is scored again.")
    return result


def is_done(job: Job) -> bool:
    """Release 0.1 stored only COCO's twelve figures. The rest come from the run's weights."""
    result = stored_scores(job)
    return result is not None and ("resampled" in result or not job.folder.last.exists())


def run_job(job: Job, question: Question, wait: bool) -> bool:
    """Returns False if another process has claimed it, unless told to wait. A claim ends with its process."""
    claim = FileLock(job.folder.path.with_suffix(".claim"))
    try:
        claim.acquire(timeout=-1 if wait else 0, poll_interval=1)
    except Timeout:
        return False
    try:
        if not is_done(job):
            if not any(job.folder.path.glob("result*.json")):
                train(job.settings, question.folds[job.fold], in_study=True)
            write_json(job.folder.path / job.result_name, _score(job, question) | (stored_scores(job) or {}))
    finally:
        claim.release()
    return True


def _score(job: Job, question: Question) -> Result:
    """Only the last epoch is scored: choosing the best one on the validation split would flatter noisy variants."""
    (split, classes), settings = question.scored(job.fold), job.settings
    scores, found = score_weights(job.folder.last, split, classes, device=settings.device, max_det=settings.max_det)
    resampled = weighted_ap(split, len(classes), found, draw_weights(split), scores.max_det)
    details = {
        "precision": scores.precision,
        "recall": scores.recall,
        "per_class": {row.name: row.ap for row in scores.per_class if row.boxes},
        "resampled": {"ap": resampled.mean(1).round(6).tolist(), "ap50": resampled[:, 0].round(6).tolist()},
    }
    return {"format": FORMAT} | scores.figures() | details
