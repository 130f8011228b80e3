"""What `--data` names, with the flags that say how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MissingLabels = Literal["background", "skip"]


@dataclass(frozen=True)
class DataSource:
    location: str | Path
    missing_labels: MissingLabels | None = None  # what an image with no label file is
    # Missing labels and images are then reported and never refused, as for a run that has already begun on this data.
    allow_incomplete: bool = False

    def __str__(self) -> str:
        return str(self.location)


Data = DataSource | str | Path  # a bare location is read with no flags
