"""Weights of formats 1 and 2 do not say which images they trained on. Their run's record may, once it is upgraded."""

from contextlib import suppress
from pathlib import Path

from detector.data.splitting.lineage import UNKNOWN
from detector.errors import UserError
from detector.stored.checkpoint import Checkpoint
from detector.stored.runs import RunFolder


def trained_on(checkpoint: Checkpoint) -> str:
    """What weights of any format remember of their training images."""
    if checkpoint.card.trained_on or checkpoint.source is None or checkpoint.foreign:
        return checkpoint.card.trained_on
    return lineage_of_weights(checkpoint.source)


def lineage_of_weights(file: Path) -> str:
    run = RunFolder(file.parent)
    return lineage_of_run(run.path) if file in (run.last, run.best) else UNKNOWN


def lineage_of_run(folder: Path) -> str:
    with suppress(UserError):  # its data may be gone
        if record := RunFolder(folder).read_record():
            return record.card.trained_on or UNKNOWN
    return UNKNOWN
