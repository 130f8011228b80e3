"""What `--data` names, with the flags that say how to read it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from detector.config.class_mapping import ClassMapping

MissingLabels = Literal["background", "skip"]


@dataclass(frozen=True)
class DataSource:
    location: str | Path | Sequence[str | Path]  # of one source, or of several
    missing_labels: MissingLabels | None = None  # what an image with no label file is
    # Missing labels and images are then reported and never refused, as for a run that has already begun on this data.
    allow_incomplete: bool = False
    decodes_sample: bool = False  # of a large split, for a dry run. The other images are known by their headers alone.
    mapping: ClassMapping = field(default_factory=ClassMapping)  # as the flags give it
    stored_mapping: ClassMapping = field(default_factory=ClassMapping)  # as the weights do; the flags are laid over it

    @property
    def locations(self) -> list[str]:
        return as_list(self.location)

    def __str__(self) -> str:
        return self.locations[0] if len(self.locations) == 1 else shlex.join(self.locations)


Data = DataSource | str | Path  # a bare location is read with no flags


def as_list(locations: Sequence[str | Path] | str | Path) -> list[str]:
    return [str(locations)] if isinstance(locations, str | Path) else [str(item) for item in locations]
