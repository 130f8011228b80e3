"""What an exported file's weights were trained on. The file holds only a reference to that record."""

from pathlib import Path


def lineage_of_export(file: Path, trained_on: str) -> str:
    return trained_on
