"""How the images of a set are related, by their pixels and their labels."""

import hashlib
from typing import NamedTuple

import numpy as np

from detector.data.records import Images
from detector.data.splitting import copies, likeness
from detector.data.splitting.appearance import greys_of, hashes_of
from detector.data.splitting.backgrounds import Backgrounds
from detector.data.splitting.pairs import Pairs, connect, group_sizes

MAX_ALIKE = 12  # More images that look alike are shots of one thing, and not copies of one image.


class Relations(NamedTuple):
    copies: Pairs  # sure: the same pixels, or a likeness that the labels confirm
    overlaps: Pairs  # tiles of one picture
    alike: Pairs  # perhaps copies, and perhaps frames of a video
    backgrounds: Pairs  # from one fixed camera


_CACHE: dict[bytes, Relations] = {}  # A run, and still more a study, relates the same images many times.


def distinct_rows(images: Images) -> np.ndarray:
    """One of each picture that was read, in an order that neither names nor the listing change."""
    order = np.argsort(images.digests, kind="stable")
    digests, firsts = np.unique(images.pixel_digests[order], return_index=True)
    return order[firsts[digests != 0]]


def relate(images: Images) -> Relations:
    rows = distinct_rows(images)
    key = hashlib.sha256(images.pixel_digests[rows].tobytes() + images.layouts[rows].tobytes()).digest()
    if key not in _CACHE:
        if len(_CACHE) > 16:
            _CACHE.clear()
        _CACHE[key] = _relate_distinct(images.take(rows))
    relations = Relations(*(pairs.among(rows) for pairs in _CACHE[key]))
    return relations._replace(copies=Pairs.joined(relations.copies, Pairs.of_equals(images.pixel_digests)))


def _relate_distinct(images: Images) -> Relations:
    count = len(images.files)
    if count < 2:
        return Relations(*[Pairs.joined()] * 4)
    greys = greys_of(images.appearances)
    alike = likeness.find_alike(greys, hashes_of(images.appearances))
    backgrounds = Backgrounds(images)
    is_telling = copies.has_telling_boxes(images.layouts, backgrounds.is_own, with_copies=True)
    turned = copies.match_signatures(images, is_telling, copies.signatures_of(images, is_telling))

    # Crops and rotations give chance many more ways to agree, so they count only where the background is evidence too.
    is_unique = is_telling & backgrounds.is_own & (group_sizes(connect(count, alike)) <= MAX_ALIKE)
    warped = alike.take(is_unique[alike.firsts] & is_unique[alike.seconds])
    warped = copies.with_same_objects(warped.where(backgrounds.agree), images.layouts)

    overlaps = likeness.find_overlaps(greys)
    overlaps = overlaps.take(backgrounds.is_own[overlaps.firsts] | backgrounds.is_own[overlaps.seconds])
    return Relations(Pairs.joined(turned, warped), overlaps, alike, backgrounds.shared)
