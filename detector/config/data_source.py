"""What `--data` names, with the flags that say how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

MissingLabels = Literal["background", "skip"]


@dataclass(frozen=True)
class DataSource:
    location: str | Path
    missing_labels: MissingLabels | None = None  # what an image with no label file is

    def __str__(self) -> str:
        return str(self.location)


Data = DataSource | str | Path  # a bare location is read with no flags
