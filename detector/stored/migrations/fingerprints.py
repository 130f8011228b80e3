"""A later release may read the same files differently. A run that an earlier one began must then still resume."""

import logging
from dataclasses import replace

from detector import __version__
from detector.data.records import Dataset
from detector.data.resume import DataRecord
from detector.ops.categories import Category
from detector.stored.run_record import RunRecord

log = logging.getLogger(__name__)


def upgraded_data(stored: DataRecord, now: DataRecord) -> DataRecord:
    """A run's record of its data, with today's fingerprints unless its files are known to have been edited."""
    if stored.release == now.release or stored.fingerprints == now.fingerprints or _were_edited(stored, now):
        return stored
    log.warning(
        "The run's data now reads differently from when an earlier release started it. The run continues on the "
        "data as `detector check` shows it."
    )
    return now


def _were_edited(stored: DataRecord, now: DataRecord) -> bool:
    """Another release may find more files, or fewer. If as many have other bytes, somebody has changed them."""
    pairs = [(stored.files[kind], now.files[kind]) for kind in stored.files.keys() & now.files.keys()]
    return any(before.count == after.count and before != after for before, after in pairs)


def with_stored_classes(dataset: Dataset, record: RunRecord) -> Dataset:
    """A release that did not find the names of the classes numbered them. Its run keeps those numbers."""
    numbered = [Category(category.id, f"class_{category.id}") for category in dataset.classes]
    if record.data.release != __version__ and record.card.classes == numbered:
        return replace(dataset, classes=numbered)
    return dataset
