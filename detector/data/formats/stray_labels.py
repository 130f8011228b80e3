"""Look for the labels of images that have no label file where their split's format expects one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from detector.data.formats.coco import is_coco
from detector.data.formats.coco_file import read_coco
from detector.data.formats.foreign import describe_foreign, first_of_each
from detector.data.formats.locate import locate_images
from detector.data.formats.pairing import place_of
from detector.data.formats.paths import folded
from detector.data.formats.readers import image_readers
from detector.data.formats.sources import WHOLE, ImageReader, Item, ItemSource, Layout
from detector.data.formats.split_names import IMAGE_WORDS, LABEL_WORDS, words_of
from detector.data.formats.text import head
from detector.data.formats.walk import files_in, folders_in, is_image, walk
from detector.data.records import Findings
from detector.errors import UserError, some

_SUFFIXES = frozenset({".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".vott"})
_WORD = re.compile(r"[\w.-]+")
_FOUR_NUMBERS = re.compile(rb"(\b\d[\d.]*\b\D{1,40}){3}\b\d")
_SEARCHED_BYTES = 2**22


class Stray(NamedTuple):
    """An image's labels, which cannot be read."""

    file: Path
    cause: str  # with its fix
    is_certain: bool = False  # that the image has objects


class Found(NamedTuple):
    sources: list[ItemSource]  # for the labels that can be read
    strays: dict[Path, Stray]  # by image


def find_labels(images: list[Path], split: ItemSource, layout: Layout) -> Found:
    """`images` are those of `split` that have no label file."""
    search = _Search(images, split, layout)
    search.in_files_named_after_images()
    search.in_files_that_name_images()
    return Found(sources=search.sources, strays=search.strays)


class _Search:
    def __init__(self, images: list[Path], split: ItemSource, layout: Layout) -> None:
        self.images = images
        self.split = split
        self.labelled = [item.image for item in split.items if item.labels]
        self.class_names = [category.name for category in split.categories]
        self.own_suffixes = {file.suffix.lower() for file in split.label_files()}
        self.nearby = _files_near(split) | set(map(Path.absolute, layout.other_formats))
        unused = self.nearby.difference(map(Path.absolute, layout.label_files()))
        self.files = sorted(file for file in unused if file.suffix.lower() in _SUFFIXES)
        self.files_by_stem = _by_stem(self.files)
        self.sources: list[ItemSource] = []
        self.strays: dict[Path, Stray] = {}

    def in_files_named_after_images(self) -> None:
        readable: dict[ImageReader, list[Item]] = defaultdict(list)
        for image in self.images:
            for file in self._named_after(image):
                reader = _reader_of(file)
                is_beside = place_of(file) == place_of(image)
                if reader and is_beside:
                    readable[reader].append(Item(image, file))
                    break
                # Numbered names recur from folder to folder, so a file elsewhere may be another image's.
                is_its_own = is_beside or len(self._images_by_stem[folded(image.stem)]) == 1
                if is_its_own and (cause := self._why_unread(file, reader)):
                    self.strays[image] = Stray(file, cause)
        for reader, items in readable.items():
            self._read(reader, items)

    def in_files_that_name_images(self) -> None:
        stems = {folded(name) for item in self.split.items for name in (item.image.stem, item.image.name)}
        others = [file for file in self.files if folded(file.stem) not in stems]
        labelled_names = set(map(_last_word, self.labelled))
        names = {image: _last_word(image) for image in self.images}
        for file in first_of_each(others, lambda file: (file.parent, file.suffix)):
            start = head(file, _SEARCHED_BYTES)
            words = set(_WORD.findall(folded(start.decode(errors="replace"))))
            named = [image for image, name in names.items() if name in words]
            is_about_other_images = not named and "file_name" in words and file.stat().st_size > _SEARCHED_BYTES
            if not is_about_other_images and is_coco(file):
                with suppress(UserError):
                    self._in_coco(file)
            # A file that covers labelled images too is what their labels were converted from.
            elif named and words.isdisjoint(labelled_names) and (cause := self._why_unread_table(file, start)):
                self.strays = dict.fromkeys(named, Stray(file, cause)) | self.strays

    def _named_after(self, image: Path) -> list[Path]:
        return self.files_by_stem.get(folded(image.stem), []) + self.files_by_stem.get(folded(image.name), [])

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        return _by_stem(filter(is_image, self.nearby | {item.image.absolute() for item in self.split.items}))

    @cached_property
    def _usual_suffixes(self) -> set[str]:
        """Of the unused files that labelled images have too: notes, or what their labels were converted from."""
        return {file.suffix.lower() for image in self.labelled for file in self._named_after(image)}

    def _why_unread(self, file: Path, reader: ImageReader | None) -> str | None:
        """None for a file that seems to contain no box."""
        has_numbers = _FOUR_NUMBERS.search(head(file)) is not None
        if reader:
            moved = f"{file} has {reader.name} labels and an image's name, but lies elsewhere. Put it beside its image."
            return moved if has_numbers else None
        if has_numbers and (foreign := describe_foreign(file)):
            return foreign
        is_damaged = file.suffix.lower() in self.own_suffixes and bool(head(file))
        if is_damaged or (has_numbers and file.suffix.lower() not in self._usual_suffixes):
            return f"{file} has an image's name, but is damaged or in no known format. Fix it, or export it again."
        return None

    def _why_unread_table(self, file: Path, start: bytes) -> str | None:
        if not _FOUR_NUMBERS.search(start):
            return None
        if reader := _reader_of(file):
            return f"{file} has {reader.name} labels for an image of another name. Name it after its image."
        return describe_foreign(file)

    def _read(self, reader: ImageReader, items: list[Item]) -> None:
        """Only labels with the split's own classes are read, as other names may be those classes spelt differently."""
        try:
            source = reader.open_items(items, self.split)
            labels = source.read(Findings(WHOLE), labels_only=True).split
        except UserError as error:
            self._give_up(items, str(error))
            return
        names = {labels.categories[label].name for label in labels.objects.labels}
        other_names = sorted(names.difference(self.class_names))
        if not other_names or source.categories is self.split.categories:  # YOLO's numbers may have no names at all
            self.sources.append(source)
            return
        with_boxes = [items[row] for row in sorted(set(labels.objects.images))]
        cause = (
            f"Their {reader.name} files, such as {with_boxes[0].labels}, have the classes {some(other_names, 8)}, but "
            f"the data set's are {some(self.class_names, 8) or 'not named'}. Make the class names agree."
        )
        self._give_up(with_boxes, cause)

    def _give_up(self, items: list[Item], cause: str) -> None:
        for image, file in items:
            if file:
                # A conversion that kept only some classes leaves no label file for an image with none of them.
                is_converted = file.suffix.lower() in self._usual_suffixes
                self.strays[image] = Stray(file, cause, is_certain=not is_converted)

    def _in_coco(self, file: Path) -> None:
        """It labels the images that it leads to. If it leads to none, it may label those that have its names."""
        coco = read_coco(file, Findings(WHOLE))
        paths = []
        with suppress(UserError):
            paths = locate_images(coco.namings, file)

        def key_of(image: str | Path) -> str:
            return os.path.realpath(image) if paths else os.path.basename(image)

        keys = list(map(key_of, paths or coco.namings[0]))
        is_converted = not set(keys).isdisjoint(map(key_of, self.labelled))
        boxes = coco.split.objects.take(coco.split.objects.usable)
        with_objects = set()
        for row, label in zip(boxes.images.tolist(), boxes.labels.tolist(), strict=True):
            if not is_converted or coco.split.categories[label].name in self.class_names:
                with_objects.add(keys[row])
        cause = f"{file} has their boxes in COCO's format. Give the whole split one format."
        stray = Stray(file, cause, is_certain=bool(paths) and not is_converted)
        self.strays |= {image: stray for image in self.images if key_of(image) in with_objects}


def _files_near(split: ItemSource) -> set[Path]:
    """Down to the roots' subfolders, and deeper only under a name such as `labels`: a root may be a whole project."""
    files = set()
    roots = _roots(split)
    subfolders = {folder for root in roots for folder in folders_in(root)}
    for folder in roots | subfolders:
        is_for_data = not (IMAGE_WORDS | LABEL_WORDS).isdisjoint(words_of(folder.name))
        with suppress(PermissionError):  # the user did not name these folders
            files.update(walk(folder, Findings(WHOLE)) if is_for_data and folder in subfolders else files_in([folder]))
    return files


def _roots(split: ItemSource) -> set[Path]:
    """The data's own folder, each folder of images, and the one above: `a` for `a/photos` and for `a/images/train`."""
    origin = split.origin.absolute()
    roots = {origin if origin.is_dir() else origin.parent}
    for folder in map(Path.absolute, {item.image.parent for item in split.items}):
        named_images = (above for above in (folder, *folder.parents) if above.name.lower() in IMAGE_WORDS)
        roots |= {folder, next(named_images, folder).parent}
    return {root for root in roots if root.is_dir() and (root.is_relative_to(origin) or not origin.is_dir())}


def _reader_of(file: Path) -> ImageReader | None:
    return next((reader for reader in image_readers() if reader.recognises(file)), None)


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for file in files:
        by_stem[folded(file.stem)].append(file)
    return by_stem


def _last_word(image: Path) -> str:
    """What is left of its name where text is cut into words."""
    return _WORD.findall(folded(image.name))[-1]
