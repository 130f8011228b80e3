"""One run of a study: claim it, train it, score it, and store its result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from detector.ablation.data import StudyData
from detector.config.plan import Plan
from detector.config.settings import TrainSettings
from detector.errors import RunError
from detector.evaluation.resampling import draw_weights, weighted_ap
from detector.evaluation.scores import evaluate
from detector.evaluation.validation import score_weights
from detector.stored.runs import RunFolder
from detector.stored.studies import Result, read_result, write_result
from detector.training.run import train
from detector.training.setup import Setup


@dataclass(frozen=True)
class Job:
    variant: str
    seed: int
    settings: TrainSettings
    plan: Plan | None = None  # as the study made it
    fold: int = 0
    code: str = ""  # its `files_key`
    record: str = ""  # the digest of its `RunRecord`
    result_name: str = "result.json"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(str(self.settings.out)))

    @property
    def result_file(self) -> Path:
        return self.folder.path / self.result_name

    @property
    def log_file(self) -> Path:
        return self.folder.path.with_suffix(".log")

    def __str__(self) -> str:
        fold = f", fold {self.fold + 1}" if self.fold else ""
        return f"{self.variant}, seed {self.seed}{fold}"


def stored_scores(job: Job) -> Result | None:
    return read_result(job.result_file) if job.result_file.exists() else None


def is_done(job: Job) -> bool:
    return stored_scores(job) is not None


def describe_error(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, RunError) else f"{type(error).__name__}: {text}"


def run_job(job: Job, data: StudyData, wait: bool, has_planned_code: Callable[[Setup], bool] = lambda _: True) -> bool:
    """Returns False if another process has claimed it, unless told to wait. A claim ends with its process."""

    def check(setup: Setup) -> None:
        if setup.record.digest() != job.record or not has_planned_code(setup):
            raise RunError("The code, model or data has changed since the study planned this run. Repeat the command.")

    claim = FileLock(job.folder.path.with_suffix(".claim"))
    try:
        claim.acquire(timeout=-1 if wait else 0, poll_interval=1)
    except Timeout:
        return False
    try:
        if not is_done(job):
            trained = any(job.folder.path.glob("result*.json"))  # it has been scored in another way
            if not trained:
                train(job.settings, data.folds[job.fold], job.plan, check=check)
            write_result(job.result_file, _score(job, data))
    finally:
        claim.release()
    return True


def _score(job: Job, data: StudyData) -> Result:
    """Only the last epoch is scored: choosing the best one on the validation split would flatter noisy variants."""
    split, classes = data.scored(job.fold)
    training = data.folds[job.fold].splits["train"].images
    scores, detections = score_weights(
        job.folder.last,
        split,
        classes,
        training=training,
        device=job.settings.device,
        max_det=data.max_det,
        at_best_f1=True,
    )
    resampled = weighted_ap(split, len(classes), detections, draw_weights(split), scores.max_det)  # [resamplings, IoUs]
    precision = evaluate(split, len(classes), detections, scores.max_det).precision50  # [classes, recalls]
    has_boxes = [row.boxes > 0 for row in scores.per_class]
    return scores.figures() | {
        "precision": scores.precision,
        "recall": scores.recall,
        "per_class": {row.name: row.ap for row in scores.per_class if row.boxes},
        "resampled": {"ap": resampled.mean(1).round(6).tolist(), "ap50": resampled[:, 0].round(6).tolist()},
        "precision_curve": precision[has_boxes].mean(0).round(6).tolist(),
        "leak_share": scores.leak_share,
        "code": job.code,
    }
