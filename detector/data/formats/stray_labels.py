"""Look for the labels of images that have no label file where their split's format expects one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.formats import coco
from detector.data.formats.foreign import describe_foreign, first_of_each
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
    """Labels of an image that cannot be read."""

    file: Path
    cause: str  # with its fix
    is_certain: bool = False  # that the image has objects


@dataclass
class Found:
    sources: list[ItemSource] = field(default_factory=list)  # for the labels that can be read
    strays: dict[Path, Stray] = field(default_factory=dict)  # by image


def find_labels(images: list[Path], split: ItemSource, layout: Layout) -> Found:
    """`images` are those of `split` that have no label file."""
    search = _Search(images, split, layout)
    search.in_namesakes()
    search.in_shared_files()
    return search.found


class _Search:
    def __init__(self, images: list[Path], split: ItemSource, layout: Layout) -> None:
        self.images = images
        self.split = split
        self.found = Found()
        self.labelled = [item.image for item in split.items if item.labels]
        self._own_suffixes = {file.suffix.lower() for file in split.label_files()}
        self.roots = _roots({item.image.parent for item in split.items}, split.origin)
        used = {file.absolute() for file in layout.label_files()}
        nearby = {*_files_near(self.roots), *(file.absolute() for file in layout.other_formats)}
        self.files = sorted(file for file in nearby - used if file.suffix.lower() in _SUFFIXES)
        self.by_stem = _by_stem(self.files)

    def in_namesakes(self) -> None:
        """Files that are named after one image."""
        readable: dict[ImageReader, list[Item]] = defaultdict(list)
        for image in self.images:
            for file in self._namesakes(image):
                reader = _reader_of(file)
                is_beside = place_of(file) == place_of(image)
                if reader and is_beside:
                    readable[reader].append(Item(image, file))
                    break
                if (is_beside or self._is_only_namesake(image)) and (cause := self._why_unread(file, reader)):
                    self.found.strays[image] = Stray(file, cause)
        for reader, items in readable.items():
            self._read(reader, items)

    def in_shared_files(self) -> None:
        """Files that name the images which they label."""
        labelled_stems = {folded(image.stem) for image in self.labelled}
        others = [file for file in self.files if folded(file.stem) not in labelled_stems]
        labelled_names = set(map(_last_word, self.labelled))
        for file in first_of_each(others, lambda file: (file.parent, file.suffix)):
            if coco.is_coco(file):
                self._in_coco(file)
            elif cause := describe_foreign(file) or self._misnamed(file):
                content = head(file, _SEARCHED_BYTES)
                words = set(_WORD.findall(folded(content.decode(errors="replace"))))
                # One that covers labelled images too is what their labels were converted from.
                if words.isdisjoint(labelled_names) and _FOUR_NUMBERS.search(content):
                    named = [image for image in self.images if _last_word(image) in words]
                    self.found.strays = dict.fromkeys(named, Stray(file, cause)) | self.found.strays

    def _namesakes(self, image: Path) -> list[Path]:
        return self.by_stem.get(folded(image.stem), []) + self.by_stem.get(folded(image.name), [])

    def _is_only_namesake(self, image: Path) -> bool:
        """Numbered names recur from folder to folder, so a file elsewhere may be another image's."""
        return self._images_by_stem.get(folded(image.stem), []) in ([], [image.absolute()])

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        files = {file for root in self.roots for file in walk(root, Findings(WHOLE))}
        return _by_stem(filter(is_image, files | {image.absolute() for image in self.labelled}))

    @cached_property
    def _usual_suffixes(self) -> set[str]:
        """Of the files that labelled images have too: notes, or what their labels were converted from."""
        return {file.suffix.lower() for image in self.labelled for file in self._namesakes(image)}

    def _why_unread(self, file: Path, reader: ImageReader | None) -> str | None:
        """None for a file that seems to hold no box."""
        is_damaged = not reader and file.suffix.lower() in self._own_suffixes and file.stat().st_size
        if not is_damaged and not _FOUR_NUMBERS.search(head(file)):
            return None
        if reader:
            return f"{file} has {reader.name} labels and an image's name, but lies elsewhere. Move it beside its image."
        if foreign := describe_foreign(file):
            return foreign
        if not is_damaged and file.suffix.lower() in self._usual_suffixes:
            return None
        return f"{file} has an image's name, but is damaged or in no known format. Fix it, or export it again."

    def _misnamed(self, file: Path) -> str | None:
        stems = self._unlabelled_stems
        if folded(file.stem) not in stems and (reader := _reader_of(file)):
            return f"{file} has {reader.name} labels for an image of another name. Name it after its image."
        return None

    @cached_property
    def _unlabelled_stems(self) -> set[str]:
        return {folded(name) for image in self.images for name in (image.stem, image.name)}

    def _read(self, reader: ImageReader, items: list[Item]) -> None:
        """Only labels with the split's own classes are read, as others may be those classes spelt differently."""
        try:
            source = reader.open_items(items, self.split)
            labels = source.read(Findings(WHOLE), labels_only=True).split
        except UserError as error:
            self._give_up(items, str(error))
            return
        names = [category.name for category in self.split.categories]
        used_names = {labels.categories[label].name for label in labels.objects.labels}
        other_names = sorted(used_names.difference(names))
        if other_names and source.categories is not self.split.categories:
            with_boxes = [items[row] for row in sorted(set(labels.objects.images))]
            cause = (
                f"{with_boxes[0].labels} and the like are {reader.name} labels with the classes {some(other_names, 8)}"
                f", but the data set's classes are {some(names, 8) or 'not named'}. Make the class names agree."
            )
            self._give_up(with_boxes, cause)
        else:
            self.found.sources.append(source)

    def _give_up(self, items: list[Item], cause: str) -> None:
        for image, file in items:
            if file:
                # A conversion that kept only some classes leaves no label file for an image with none of them.
                self.found.strays[image] = Stray(file, cause, file.suffix.lower() not in self._usual_suffixes)

    def _in_coco(self, file: Path) -> None:
        """Only the images where the file leads count, or else those of one folder that have its names."""
        for folder in (None, *sorted({image.parent for image in self.images})):
            with suppress(UserError):
                labels = coco.CocoSource(file, images=folder).read(Findings(WHOLE), labels_only=False).split
                break
        else:
            return
        boxes = labels.objects.take(labels.objects.usable)
        paths = [Path(path).resolve() for path in labels.images.files]
        is_converted = not {image.resolve() for image in self.labelled}.isdisjoint(paths)
        if is_converted:
            names = {category.name for category in self.split.categories}
            kept = [category.name in names for category in labels.categories]
            boxes = boxes.take(np.array(kept, bool)[boxes.labels])
        with_boxes = {paths[row] for row in set(boxes.images)}
        cause = f"{file} has their boxes in COCO's format. Give the whole split one format."
        for image in self.images:
            if image.resolve() in with_boxes:
                self.found.strays[image] = Stray(file, cause, is_certain=folder is None and not is_converted)


def _roots(image_folders: set[Path], origin: Path) -> set[Path]:
    """The folders in or beside which tools put labels: `a` for `a/images/train` and for `a/photos`, and the data's."""
    origin = origin.absolute()
    roots = {origin if origin.is_dir() else origin.parent}
    for folder in map(Path.absolute, image_folders):
        named = (above for above in (folder, *folder.parents) if above.name.lower() in IMAGE_WORDS)
        roots |= {folder, next(named, folder).parent}
    return {root for root in roots if root.is_relative_to(origin) or not origin.is_dir()}


def _files_near(roots: set[Path]) -> Iterator[Path]:
    """One level down, or at any depth in a folder named for labels. A root may be a whole project, with its runs."""
    subfolders = {subfolder for root in roots for subfolder in folders_in(root)}
    for_labels = {folder for folder in subfolders if not LABEL_WORDS.isdisjoint(words_of(folder.name))}
    yield from files_in(roots | subfolders - for_labels)
    for folder in for_labels:
        yield from walk(folder, Findings(WHOLE))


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
