"""What files' names suggest of where they came from. Equal keys belong together, and an empty one says nothing."""

import os
import re
from collections import Counter

import numpy as np

from detector.data.records import texts

# Roboflow names each copy of cat.jpg `cat_jpg.rf.HASH.jpg`, and does so again when an export is uploaded.
_ROBOFLOW = re.compile(r"(?:(?:_(?:jpe?g|png|bmp|webp|tiff?|heic))*[._]rf[._][0-9a-f]{6,})+", re.IGNORECASE)
# `predict` writes yard_000012.jpg, and other tools yard_frame_12.png. IMG_000012.jpg is a plain numbering.
_FRAME = re.compile(r"(.*[^\W\d_].*)(?:_\d{6}|[-_. ]frame[-_ ]?\d+)", re.IGNORECASE)
_PLAIN = re.compile(r"img|image|im|dsc[fn]?|pic|picture|photo|frame|sample|train|val|valid|test", re.IGNORECASE)
_PLACE = r"(?:[-_. /\\]+(?:x|y|r|c|row|col)?[-_]?\d+|(?:y|c|col)\d+)"
_TILES = [
    re.compile(rf"(.+?)({_PLACE}{{4}})", re.IGNORECASE),  # field_0_0_512_512
    re.compile(rf"(.+?)({_PLACE}{{2}})", re.IGNORECASE),  # field_0_512, field_r0c1, field/x0_y512
    re.compile(r"(.+)((?:tile|patch|crop|slice|chip)[-_ ]?\d+)", re.IGNORECASE),
]


def originals(files: np.ndarray) -> np.ndarray:
    """Each name without its folder, its suffix and what Roboflow added."""
    return texts([_ROBOFLOW.sub("", os.path.splitext(os.path.basename(file))[0]) for file in files.tolist()])


def exported_originals(files: np.ndarray) -> np.ndarray:
    """The original name, where Roboflow has exported a file of that name."""
    names = originals(files)
    is_export = np.array([bool(_ROBOFLOW.search(os.path.basename(file))) for file in files.tolist()], bool)
    exported = set(names[is_export].tolist())
    return texts([name if name in exported else "" for name in names.tolist()])


def videos(files: np.ndarray) -> np.ndarray:
    matches = map(_FRAME.fullmatch, originals(files).tolist())
    return texts([match[1] if match and not _PLAIN.fullmatch(match[1]) else "" for match in matches])


def tiled_pictures(files: np.ndarray) -> np.ndarray:
    """The picture that each file seems to be cut from. Unlike dates and counters, a tile's place recurs in others."""
    folders = [os.path.basename(os.path.dirname(file)) for file in files.tolist()]
    paths = [f"{folder}/{name}" for folder, name in zip(folders, originals(files).tolist(), strict=True)]
    pictures = texts([""] * len(paths))
    for pattern in _TILES:
        matches = {row: match for row, path in enumerate(paths) if (match := pattern.fullmatch(path))}
        tiles = {match.groups() for match in matches.values()}
        tile_counts = Counter(picture for picture, _ in tiles)
        place_counts = Counter(place for picture, place in tiles if tile_counts[picture] > 1)
        grids = {picture for picture, place in tiles if tile_counts[picture] > 1 and place_counts[place] > 1}
        for row, match in matches.items():
            if match[1] in grids and not pictures[row]:
                pictures[row] = match[1]
    return pictures


def in_order(files: np.ndarray) -> np.ndarray | None:
    """The order in which a person would sort the names. None if they differ in more than their numbers."""
    names = originals(files).tolist()
    if len({re.sub(r"\d+", "0", name) for name in names}) > len(names) / 2:
        return None
    return np.argsort([re.sub(r"\d+", lambda number: number[0].zfill(20), file) for file in files.tolist()])
