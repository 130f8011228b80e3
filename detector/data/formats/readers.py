"""The table of data formats, and the search for a data set's splits in a folder or a file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detector.data.formats import coco, data_files, labelme, mot, voc, yolo
from detector.data.formats.class_names import YAML_NAMES
from detector.data.formats.foreign import READ_FORMATS, refuse_foreign
from detector.data.formats.sources import AbsentSplitError, Folder, ImageReader, Layout, SetReader
from detector.data.formats.split_names import folder_split, in_order
from detector.data.formats.walk import is_image, is_visible, report_unused_images, walk
from detector.errors import UserError

# Where a folder contains several formats, the first `SetReader` that leads to images is used. If none does, the
# `ImageReader` with the most files is.
READERS: tuple[SetReader | ImageReader, ...] = (
    data_files.COCO_YAML_READER,  # it may state a box format, so it comes before the files that it names
    coco.READER,
    data_files.YAML_READER,
    data_files.DARKNET_READER,
    mot.READER,
    yolo.LIST_READER,
    voc.READER,
    labelme.READER,
    yolo.READER,
)


class _Candidate(NamedTuple):
    """Files that may describe a folder."""

    reader: SetReader
    files: list[Path]


class NoLabelsError(UserError):
    """A folder has nothing that looks like labels."""


def find_splits(path: Path) -> Layout:
    """Of one source, with `train` first."""
    layout = _from_folder(path) if path.is_dir() else _from_file(path)
    return replace(layout, sources={name: layout.sources[name] for name in in_order(layout.sources)})


def _set_readers() -> list[SetReader]:
    return [reader for reader in READERS if isinstance(reader, SetReader)]


def image_readers() -> list[ImageReader]:
    return [reader for reader in READERS if isinstance(reader, ImageReader)]


def _from_file(path: Path) -> Layout:
    for reader in _set_readers():
        if path.suffix.lower() in reader.suffixes or reader.recognises(path):
            return reader.open(path, [path])
    if is_image(path) or any(reader.recognises(path) for reader in image_readers()):
        raise UserError(f"{path} is for one image only. Pass the folder that contains all the images and labels.")
    return coco.READER.open(path, [path])  # reading it says what is wrong with it


def _from_folder(folder: Path) -> Layout:
    """Files that an earlier export or another tool left behind must not hide the labels that are there."""
    stale: list[_Candidate] = []
    unrecognised: list[_Candidate] = []
    for candidate in _candidates(folder):
        if candidate in stale:  # several patterns may match the same files
            continue
        if not any(map(candidate.reader.recognises, candidate.files)):
            unrecognised.append(candidate)
            continue
        # A mistake in the first choice is the user's to fix, and no reason to read something else.
        with suppress(UserError if stale else AbsentSplitError):
            layout = candidate.reader.open(folder, candidate.files)
            if not layout.is_absent():
                _report_passed_over(layout, stale + unrecognised)
                _report_further_files(layout, folder)
                return layout
        stale.append(candidate)
    passed_over = stale + unrecognised
    if not passed_over:
        return _from_contents(folder)

    with suppress(UserError):
        layout = _from_contents(folder)
        if not layout.is_absent():
            _report_passed_over(layout, passed_over)
            return layout
    first = passed_over[0]  # reading it says what is missing or wrong, and its labels alone may be all that is needed
    layout = first.reader.open(folder, first.files)
    _report_further_files(layout, folder)
    return layout


def _candidates(folder: Path) -> Iterator[_Candidate]:
    for reader in _set_readers():
        for patterns in reader.usual_names:
            if files := _matching(folder, patterns):
                yield _Candidate(reader, files)
    yield from _under_other_names(folder)


def _under_other_names(folder: Path) -> Iterator[_Candidate]:
    for reader in _set_readers():
        for patterns in reader.other_names:
            if files := list(filter(reader.recognises, _matching(folder, patterns))):
                yield _Candidate(reader, files)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    files: dict[Path, Path] = {}
    for pattern in patterns:
        stem, suffix = os.path.splitext(pattern)
        for file in (*folder.glob(pattern), *folder.glob(stem + suffix.upper())):
            # Where capitals make no difference, both spellings match one file.
            files.setdefault(file.with_suffix(suffix), file)
    return sorted(file for file in files.values() if is_visible(file.name))


def _from_contents(folder: Path) -> Layout:
    """For a folder that no file describes."""
    entries = [entry for entry in folder.iterdir() if is_visible(entry.name)]
    wraps = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    if wraps and not folder_split(entries[0].name):  # as unpacking an archive leaves it
        return _from_folder(entries[0])
    if layout := _from_label_files(folder):
        return layout
    json_files = _matching(folder, coco.OTHER_NAMES)
    if len(json_files) == 1:  # it is damaged, and reading it says how
        return _from_file(json_files[0])
    raise NoLabelsError(
        f"{folder} has no annotations in a format that is read. {READ_FORMATS} Masks, and folders named by class, "
        "give no boxes. Pass the annotation file or a data YAML as --data."
    )


def _from_label_files(root: Path) -> Layout | None:
    findings = Layout().findings()
    files = walk(root, findings)
    by_reader = {reader: list(filter(reader.recognises, files)) for reader in image_readers()}
    chosen = max(by_reader, key=lambda reader: len(by_reader[reader]))
    label_files = by_reader.pop(chosen)
    if not any(file.stat().st_size for file in label_files):
        refuse_foreign(files)
    if not label_files:
        return None
    other_formats = [file for other_files in by_reader.values() for file in other_files]
    if inner := _folder_with_yaml(root, files, label_files + other_formats):
        layout = _from_folder(inner)
        outside = [file for file in files if is_image(file) and not file.is_relative_to(inner)]
        report_unused_images(outside, layout.findings())
        return layout
    layout = chosen.open(Folder(root=root, files=files, label_files=label_files))
    return replace(layout, problems=findings.problems + layout.problems, other_formats=other_formats)


def _folder_with_yaml(root: Path, files: list[Path], label_files: list[Path]) -> Path | None:
    """A subfolder with a data YAML and all the labels. Following a YAML beside only some would drop the others."""
    for file in files:
        is_inner_yaml = file.name.lower() in YAML_NAMES and file.parent != root
        if is_inner_yaml and all(label_file.is_relative_to(file.parent) for label_file in label_files):
            return file.parent
    return None


def _report_passed_over(layout: Layout, candidates: list[_Candidate]) -> None:
    layout.report_stale(_unused(candidates, layout))


def _report_further_files(layout: Layout, folder: Path) -> None:
    layout.findings().add(
        "unused_label_file",
        "further annotation files, not read",
        _unused(list(_under_other_names(folder)), layout),
        advice="Pass one as --data, or name the splits in a data YAML.",
    )


def _unused(candidates: list[_Candidate], layout: Layout) -> list[Path]:
    files = {file for candidate in candidates for file in candidate.files}
    files.difference_update(layout.described_by)
    return sorted(files.difference(layout.label_files())) if files else []
