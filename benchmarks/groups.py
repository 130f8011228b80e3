"""How well images are grouped with their copies and frames, and how quickly.

python benchmarks/groups.py stills DATA [--sheet pairs.jpg]   the images that are grouped, to be looked at
python benchmarks/groups.py clips DATA                        a COCO-VID set's frames as stills under random names
python benchmarks/groups.py copies DATA                       how many altered copies are found under random names
python benchmarks/groups.py speed DATA [--counts 25000 100000]
"""

import argparse
import io
import time
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from detector.data.dataset import open_dataset
from detector.data.records import LAYOUT_BOXES, LAYOUT_SIDE, Dataset, Images, texts
from detector.data.splitting import appearance
from detector.data.splitting.folds import make_folds
from detector.data.splitting.groups import find_groups
from detector.data.splitting.hold_out import train_and_val
from detector.data.splitting.lineage import remember, seen
from detector.viz.drawing import encode_image, sheet

random = np.random.default_rng(0)


def all_images(dataset: Dataset) -> Images:
    return reduce(Images.joined, (split.images for split in dataset.splits.values()))


def anonymous(appearances: np.ndarray, layouts: np.ndarray | None = None) -> Images:
    count = len(appearances)
    images = Images.listed(list(range(count)), [f"{random.bytes(8).hex()}.jpg" for _ in range(count)], [(1, 1)] * count)
    digests = random.integers(1, 2**64, count, np.uint64)
    images = replace(images, appearances=appearances, digests=digests, pixel_digests=digests)
    return images if layouts is None else replace(images, layouts=layouts)


def stills(dataset: Dataset, args: argparse.Namespace) -> None:
    images = all_images(dataset)
    groups = find_groups(images).groups
    grouped = np.flatnonzero(np.bincount(groups)[groups] > 1)
    grouped = grouped[np.argsort(groups[grouped], kind="stable")]
    print(f"{len(grouped)} of {len(groups)} images are grouped with another ({len(grouped) / len(groups):.1%}).")
    for group in np.unique(groups[grouped]):
        print("  ", *(Path(file).name[:24] for file in images.files[groups == group]))
    if args.sheet and len(grouped):
        pictures = [cv2.resize(images.read(position), (160, 160)) for position in grouped[:200]]
        args.sheet.write_bytes(encode_image(sheet(pictures, 8), args.sheet.suffix))


def clips(dataset: Dataset, args: argparse.Namespace) -> None:
    for name, split in dataset.splits.items():
        clip_of = dict(zip(split.images.digests.tolist(), split.images.videos.tolist(), strict=True))
        names = anonymous(split.images.appearances).files
        images = replace(split.images, files=names, videos=texts([""] * len(split)), frames=0 * split.images.frames)
        held_out = train_and_val(replace(dataset, splits={"train": replace(split, images=images)}))
        groups = find_groups(images).groups
        broken = sum(len(set(groups[split.images.videos == clip])) > 1 for clip in set(clip_of.values()))
        print(f"{name}: {len(set(clip_of.values()))} clips make {groups.max() + 1} groups, and {broken} are broken up.")
        for title, part in {"hold-out": held_out, **dict(enumerate(make_folds(held_out, 5), 1))}.items():
            train, val = ({clip_of[digest] for digest in side.images.digests.tolist()} for side in part.splits.values())
            print(f"  {title}: {len(part.splits['val'])} frames, and {len(train & val)} clips on both sides")


class Labelled(NamedTuple):
    """A picture, and a mask of the same size for each of its boxes, so that one change moves both."""

    picture: Image.Image
    masks: list[Image.Image]

    @classmethod
    def of(cls, images: Images, row: int) -> "Labelled":
        picture = Image.fromarray(images.read(row, 320))
        boxes = images.layouts[row][images.layouts[row].any(axis=1)] / LAYOUT_SIDE * np.tile(picture.size, 2)
        masks = [Image.new("1", picture.size) for _ in boxes]
        for mask, box in zip(masks, boxes.round().astype(int).tolist(), strict=True):
            mask.paste(1, box)
        return cls(picture, masks)

    def moved(self, move: Callable[[Image.Image], Image.Image]) -> "Labelled":
        return Labelled(move(self.picture), [move(mask) for mask in self.masks])

    def layout(self) -> np.ndarray:
        boxes = [np.divide(box, mask.size * 2) for mask in self.masks if (box := mask.getbbox())]
        layout = np.zeros((LAYOUT_BOXES, 4), np.uint8)
        layout[: len(boxes)] = (np.reshape(boxes, (-1, 4)) * LAYOUT_SIDE).round()
        return layout


def turned(image: Labelled, turn: int) -> Labelled:
    return image.moved(lambda part: part.transpose(turn))


def rotated(image: Labelled, most: float, resampling: Image.Resampling = Image.Resampling.NEAREST) -> Labelled:
    degrees = random.uniform(-most, most)
    return image.moved(lambda part: part.rotate(degrees, resampling))


def cropped(image: Labelled, fraction: float) -> Labelled:
    corner = random.uniform(0, fraction, 2) * image.picture.size
    far_corner = corner + (1 - fraction) * np.array(image.picture.size)
    return image.moved(lambda part: part.crop((*corner, *far_corner)))


def brightened(image: Labelled) -> Labelled:
    return image._replace(picture=ImageEnhance.Brightness(image.picture).enhance(random.choice([0.7, 1.3])))


def blurred(image: Labelled) -> Labelled:
    return image._replace(picture=image.picture.filter(ImageFilter.GaussianBlur(image.picture.width / 200)))


def noisy(image: Labelled) -> Labelled:
    pixels = np.array(image.picture)
    pixels = pixels + random.normal(0, 10, pixels.shape)
    return image._replace(picture=Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


CHANGES: dict[str, Callable[[Labelled], Labelled]] = {
    "flip or quarter turn": lambda image: turned(image, int(random.integers(7))),
    "rotation to 15 degrees": lambda image: rotated(image, 15, Image.Resampling.BILINEAR),
    "crop by 10%": lambda image: cropped(image, 0.1),
    "crop by 20%": lambda image: cropped(image, 0.2),
    "brightness by 30%": brightened,
    "blur": blurred,
    "noise": noisy,
    "stretch": lambda image: image.moved(lambda part: part.resize((200, 200))),
    "flip, crop and rotation": lambda image: rotated(cropped(turned(image, 0), 0.1), 10),
}


def copies(dataset: Dataset, args: argparse.Namespace) -> None:
    images = all_images(dataset)
    rows = random.permutation(len(images.files))[:50]
    originals = anonymous(images.appearances[rows], images.layouts[rows])
    labelled = [Labelled.of(images, row) for row in rows]
    print(f"Of {len(rows)} copies: grouped with their original, confirmed beside it, and confirmed by weights alone.")
    for name, change in CHANGES.items():
        changed = [change(image) for image in labelled]
        appearances = []
        for image in changed:
            image.picture.save(file := io.BytesIO(), "JPEG", quality=75)
            copy = Image.open(file)
            copy.thumbnail((128, 128))
            appearances.append(appearance.describe(np.asarray(copy)))
        altered = anonymous(np.array(appearances), np.array([image.layout() for image in changed]))
        grouping = find_groups(originals.joined(altered))
        grouped, confirmed = (np.equal(*numbers.reshape(2, -1)).sum() for numbers in (grouping.groups, grouping.copies))
        print(f"  {name}: {grouped}, {confirmed}, {seen(altered, [remember('', originals)]).sum()}")


def speed(dataset: Dataset, args: argparse.Namespace) -> None:
    """Each scene blends parts of two real images, and has a mirrored and a rotated copy, as in a Roboflow export."""
    images = all_images(dataset)
    sources = [cv2.resize(images.read(row, 256), (256, 256)) for row in range(min(len(images.files), 500))]

    def part() -> np.ndarray:
        number, x, y = random.integers((len(sources), 128, 128))
        return sources[number][y : y + 128, x : x + 128]

    for count in args.counts:
        appearances = np.empty((count, appearance.HASHES), np.uint64)
        hashing = 0.0
        for row in range(count):
            if row % 3 == 0:
                thumbnail = scene = cv2.addWeighted(part(), 0.5, cv2.transpose(part()), 0.5, 0)
            elif row % 3 == 1:
                thumbnail = cv2.flip(scene, 1)
            else:
                rotation = cv2.getRotationMatrix2D((63.5, 63.5), random.uniform(-15, 15), 1)
                thumbnail = cv2.warpAffine(scene, rotation, (128, 128))
            start = time.process_time()
            appearances[row] = appearance.describe(thumbnail)
            hashing += time.process_time() - start
        generated = anonymous(appearances)
        start = time.process_time()
        groups = find_groups(generated).groups
        grouping = time.process_time() - start
        whole = (np.ptp(groups[: count // 3 * 3].reshape(-1, 3), axis=1) == 0).mean()
        print(
            f"{count:,} images: {hashing:.1f} s to hash and {grouping:.1f} s to group, of one core. {whole:.1%} of the "
            f"scenes are whole, and the largest group has {np.bincount(groups).max()} images."
        )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (stills, clips, copies, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[25_000, 100_000])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    measures[arguments.measure](open_dataset(arguments.data), arguments)
