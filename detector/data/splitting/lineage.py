"""Which images weights and their ancestors trained on: the text in `ModelCard.trained_on`.

It is words with spaces between them. One is a prefix and Base64 of a record for each image.
"""

import base64
import hashlib
from collections.abc import Sequence

import numpy as np

from detector.data.records import Images
from detector.data.splitting import copies, old_hashes
from detector.data.splitting.backgrounds import Backgrounds
from detector.data.splitting.pairs import connect, spread
from detector.data.splitting.relations import distinct_rows, relate
from detector.errors import UserError

UNKNOWN = "?"  # the word for weights that were trained elsewhere, on images that nobody has listed
REFERENCE = "#"  # starts the word that stands for the records in an exported file

_PREFIX = "2:"
# The file's digest is there too, as another decoder may give other pixels.
_RECORD = np.dtype([("file", "<u8"), ("pixels", "<u8"), ("signature", copies.SIGNATURE)])
_RECORDS = {old_hashes.PREFIX: old_hashes.RECORD, _PREFIX: _RECORD}


def remember(earlier: str, images: Images) -> str:
    """`earlier` is what the pretrained weights remember, or empty."""
    images = images.take(distinct_rows(images))
    records = np.zeros(len(images.files), _RECORD)
    records["file"] = images.digests
    records["pixels"] = images.pixel_digests
    records["signature"] = copies.signatures_of(images, _is_telling(images))
    return merged(earlier, _encode(_PREFIX, records))


def merged(*trained_on: str) -> str:
    """What several weights remember between them."""
    words = [_encode(prefix, records) for prefix, records in _decode(trained_on).items()]
    return " ".join(filter(None, [UNKNOWN if is_incomplete(trained_on) else "", *words]))


def is_incomplete(trained_on: Sequence[str]) -> bool:
    """Whether an ancestor was trained on unknown images."""
    return any(text.startswith(UNKNOWN) for text in trained_on)


def lists_images(trained_on: Sequence[str]) -> bool:
    return any(word.startswith(tuple(_RECORDS)) for text in trained_on for word in text.split())


def as_reference(trained_on: str) -> str:
    """The text without its records. One digest of them all finds them again, and says nothing of any one image."""
    if not lists_images([trained_on]):
        return trained_on
    reference = REFERENCE + hashlib.sha256(trained_on.encode()).hexdigest()
    return f"{UNKNOWN} {reference}" if is_incomplete([trained_on]) else reference


def seen(images: Images, trained_on: Sequence[str]) -> np.ndarray:
    """For each image, whether any of these weights trained on its pixels, or on a confirmed copy."""
    recalled = recall(images, trained_on)
    if recalled.all() or not recalled.any():
        return recalled
    return spread(recalled, connect(len(recalled), relate(images).copies))


def recall(images: Images, trained_on: Sequence[str]) -> np.ndarray:
    """What the records alone show. `seen` also compares the images with each other, which finds crops and rotations."""
    if not lists_images(trained_on):
        return np.zeros(len(images.files), bool)
    decoded = _decode(trained_on)
    records = decoded[_PREFIX]
    recalled = np.isin(images.digests, records["file"]) | np.isin(images.pixel_digests, records["pixels"])
    recalled |= old_hashes.recognise(images, decoded[old_hashes.PREFIX])

    others = images.take(~recalled)
    others = others.take(distinct_rows(others))
    matches = copies.match_signatures(others, _is_telling(others), records["signature"])
    recalled |= np.isin(images.pixel_digests, others.pixel_digests[matches.firsts])
    return recalled & (images.digests != 0)


def _is_telling(images: Images) -> np.ndarray:
    return copies.has_telling_boxes(images.layouts, Backgrounds(images).is_own, with_copies=False)


def _encode(prefix: str, records: np.ndarray) -> str:
    distinct = np.unique(records.view(f"V{records.itemsize}"))
    return prefix + base64.b64encode(distinct.tobytes()).decode() if len(records) else ""


def _decode(trained_on: Sequence[str]) -> dict[str, np.ndarray]:
    """The records in each encoding, by its prefix."""
    records = {prefix: np.zeros(0, record) for prefix, record in _RECORDS.items()}
    for word in " ".join(trained_on).split():
        if word.startswith((UNKNOWN, REFERENCE)):
            continue
        prefix, content = word[:2], word[2:]
        try:
            more = np.frombuffer(base64.b64decode(content, validate=True), _RECORDS[prefix])
        except (KeyError, ValueError):
            raise UserError(
                "The weights' record of their training images is damaged, or a newer release wrote it. "
                "Copy the file again, or upgrade detector."
            ) from None
        records[prefix] = np.concatenate([records[prefix], more])
    return records
