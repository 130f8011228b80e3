"""A study's data sets. Each is planned and trained as a study of its own, and all keep their runs in one folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from detector.ablation.data import StudyData
from detector.ablation.plan import Planned
from detector.ablation.study import Study
from detector.config.settings import DEMOS, AblateSettings, Sources, resolve
from detector.errors import UserError, brief

log = logging.getLogger(__name__)

UNNAMED = ""  # the name of the one data set that `--data` gives


@dataclass(frozen=True)
class PlannedSet:
    settings: AblateSettings  # whose `data` is this set
    data: StudyData
    variants: dict[str, Planned]


def settings_by_set(study: Study, settings: AblateSettings) -> dict[str, AblateSettings]:
    if not study.datasets:
        settings.require_data()
        return {UNNAMED: settings}
    if settings.data is not None:
        raise UserError(f"{settings.study_name} lists its 'datasets', so it takes no --data. Give one or the other.")
    return {name: _with_data(settings, data) for name, data in study.datasets.items()}


def _with_data(settings: AblateSettings, data: Sources) -> AblateSettings:
    if data in DEMOS and settings.config is None:  # it brings its own config, as it does to `--data`
        given = {key: getattr(settings, key) for key in settings.model_fields_set}
        return resolve(AblateSettings, given | {"data": data})
    return settings.model_copy(update={"data": data})


def warn_of_repeats(sets: dict[str, PlannedSet]) -> None:
    names_by_result: dict[Path, str] = {}
    for name, planned in sets.items():
        baseline = next(iter(planned.variants.values()))
        first_name = names_by_result.setdefault(baseline.jobs[0].result_file, name)
        if first_name != name:
            log.warning(f"Data sets {brief(first_name)} and {brief(name)} hold the same data, so it counts twice.")


@contextmanager
def working_on(name: str, doing: str) -> Iterator[None]:
    """Say which data set the messages that follow are about, and name it in an error."""
    if name == UNNAMED:
        yield
        return
    log.info(f"{doing} data set {brief(name)}.")
    try:
        yield
    except UserError as error:
        raise UserError(f"Data set {brief(name)}: {error}") from None
