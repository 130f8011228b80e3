"""What the weights in a file were trained on. An ONNX file holds only a digest of that record.

This reads headers itself, as an ONNX file is scored without PyTorch.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from detector.config.card import ModelCard
from detector.data.splitting.lineage import REFERENCE, as_reference
from detector.runtime import install

log = logging.getLogger(__name__)


def remembered(weights: str | Path, card: ModelCard) -> str:
    """What weights with this card remember of their training images."""
    path = Path(weights).expanduser()
    if path.suffix.lower() == ".onnx":
        return _lineage_of_export(path, card.trained_on)
    if card.trained_on or path.suffix.lower() != ".safetensors":
        return card.trained_on
    from detector.stored.migrations.lineage import lineage_of_weights  # it imports PyTorch

    return lineage_of_weights(path)


def _lineage_of_export(file: Path, trained_on: str) -> str:
    """`trained_on` is the file's own. Only the very record that it refers to is taken, whatever else lies beside it."""
    if REFERENCE not in trained_on:
        return trained_on
    for candidate in _lineages_in(file.resolve().parent):
        if as_reference(candidate) == trained_on:
            return candidate
    log.warning(
        f"{file} does not list its training images, and the weights that do are not beside it. If any of those images "
        "are in the data, they are scored too. Put the run's weights or its run.json in the same folder."
    )
    return trained_on


def _lineages_in(folder: Path) -> Iterator[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        yield str(json.loads((folder / "run.json").read_bytes())["card"]["trained_on"])
    for weights in sorted(folder.glob("*.safetensors")):
        with suppress(OSError, ValueError, LookupError, TypeError), weights.open("rb") as file:
            header_size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(header_size, weights.stat().st_size)))
            yield str(json.loads(header["__metadata__"]["detector"])["trained_on"])
    if (folder / "run.json").exists() and install.has("torch"):
        from detector.stored.migrations.lineage import lineage_of_run  # the last resort, as it imports PyTorch

        yield lineage_of_run(folder)
