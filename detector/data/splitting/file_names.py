"""What the names of image files say of where they came from."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from detector.data.records import texts

# Roboflow names each copy of cat.jpg `cat_jpg.rf.HASH.jpg`, and does so again when an export is uploaded.
_ROBOFLOW = re.compile(r"(?:(?:_(?:jpe?g|png|bmp|webp|tiff?|heic))*[._]rf[._][0-9a-f]{6,})+", re.IGNORECASE)
_PLAIN = re.compile(r"[\W\d_]*(img|image|im|dsc[fn]?|pic|picture|photo|frame|sample|train|val|valid|test)?[\W_]*", re.I)
_NAMED_FRAME = re.compile(r".*\w[-_. ]frame[-_ ]?", re.IGNORECASE)


class FileNames(NamedTuple):
    """One entry for each file. A *series* is the files whose names differ only in a number at the end."""

    lengths: np.ndarray
    originals: np.ndarray  # the stem, less what Roboflow added
    is_export: np.ndarray  # whether Roboflow named it
    series: np.ndarray  # empty where the name ends in no number
    numbers: np.ndarray
    videos: np.ndarray  # the series, where its names are those of a video's frames; otherwise empty


def read_names(files: np.ndarray) -> FileNames:
    lengths, originals, is_export, series, numbers = [], [], [], [], []
    six_digits = defaultdict(list)
    videos = set()
    for file in files.tolist():
        folder, name = os.path.split(file)
        original, marks = _ROBOFLOW.subn("", os.path.splitext(name)[0])
        prefix = original.rstrip("0123456789")
        digits = original[len(prefix) :]
        is_plain = _PLAIN.fullmatch(prefix) is not None
        number = int(digits[-18:] or 0)
        lengths.append(len(name))
        originals.append(original)
        is_export.append(marks > 0)
        numbers.append(number)
        if not digits:
            series.append("")
        elif is_plain:  # any folder may count from 0001.png
            series.append(f"{folder}/{prefix}")
        else:
            series.append(prefix)
        if len(digits) == 6 and prefix.endswith("_") and not (is_plain and _has_letters(prefix)):
            six_digits[series[-1]].append(number)
        if digits and not is_plain and _NAMED_FRAME.fullmatch(prefix):
            videos.add(prefix)

    # `predict` writes VIDEO_000000.jpg. Pascal VOC's 2008_000123.jpg looks the same, but never counts from 0.
    named = [name for name in six_digits if "/" not in name]
    videos.update(name for name, frames in six_digits.items() if min(frames) == 0)
    videos.update(named if len(named) > 1 else ())
    return FileNames(
        lengths=np.array(lengths, np.int64),
        originals=texts(originals),
        is_export=np.array(is_export, bool),
        series=texts(series),
        numbers=np.array(numbers, np.int64),
        videos=texts([name if name in videos else "" for name in series]),
    )


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
