"""Open a run's data again, and make sure that it is what the run started with."""

import logging
from pathlib import Path

from detector.data.records import Dataset
from detector.data.splitting.hold_out import open_for_training

log = logging.getLogger(__name__)


def open_to_resume(data: str | Path, fingerprint: str, *, released: bool, opened: Dataset | None) -> Dataset | None:
    """The run's data set, or None if it has changed. `released` says that an earlier release started the run."""
    dataset = opened or open_for_training(data)
    if dataset.fingerprint() == fingerprint:
        return dataset
    if not released:
        return None
    log.warning(f"{data} now reads differently from when this run started. The run continues on today's reading.")
    return dataset
