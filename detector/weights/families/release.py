"""Where a family's own weights files are published."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    url: str  # of the folder that holds the files
    files: Mapping[str, str | None]  # each name's SHA-256, where one is known
    licence: str
    cache_folder: str = "weights"  # in the user's cache folder
