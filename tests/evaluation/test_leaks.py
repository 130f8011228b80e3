"""Groups of near copies, the hold-outs and folds that keep them whole, and the share that leaks elsewhere."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import imagehash
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import detector
from detector.data.demo import generate
from detector.data.records import LAYOUT_BOXES, LAYOUT_SIDE, Dataset, Images, Objects, Split
from detector.data.splitting import appearance, hash_search
from detector.data.splitting.folds import make_folds
from detector.data.splitting.groups import find_groups
from detector.data.splitting.hold_out import open_for_training, train_and_val
from detector.data.splitting.leaks import leaking
from detector.data.splitting.lineage import merged, remember, seen
from detector.data.unlabelled import open_unlabelled
from detector.ops.boxes import xywh_to_xyxy
from detector.ops.categories import Category
from detector.stored.checkpoint import save_checkpoint
from detector.weights.loading import open_weights
from tests.evaluation.shots import SIDE, Shot, scattered, textured
from tests.support import ANNOTATIONS, ROOT, edit_json


def scene(random, width=SIDE):
    return Image.fromarray(textured(random, width))


def with_disc(image, x, y, radius=14):
    return Image.fromarray(cv2.circle(np.array(image), (int(x), int(y)), radius, (255, 255, 255), -1))


def as_jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer)


def with_noise(image):
    noise = np.random.default_rng(0).normal(0, 12, (SIDE, SIDE, 3))
    return Image.fromarray((np.array(image) + noise).clip(0, 255).astype(np.uint8))


LIGHT_CHANGES = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "stretched": lambda image: image.resize((128, 72)),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "noisy": with_noise,
    "jpeg": as_jpeg,
}
CHANGES = LIGHT_CHANGES | {
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
    "rotated": lambda image: image.rotate(11, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((12, 3, 94, 85)),
    "mirrored and rotated": lambda image: image.transpose(0).rotate(-7, Image.Resampling.BILINEAR),
}


def images_of(pictures, random, names=None, boxes=()):
    """As if read from files, by default with random names."""
    count = len(pictures)
    names = names or [f"{random.bytes(8).hex()}x.png" for _ in pictures]
    digests = random.integers(1, 2**64, count, np.uint64)
    layouts = np.zeros((count, LAYOUT_BOXES, 4), np.uint8)
    for layout, xywh in zip(layouts, boxes, strict=False):
        layout[: len(xywh)] = (xywh_to_xyxy(np.array(xywh)) * LAYOUT_SIDE / SIDE).round()
    return replace(
        Images.listed(range(count), names, [(SIDE, SIDE)] * count),
        digests=digests,
        pixel_digests=digests,
        layouts=layouts,
        appearances=np.array([appearance.describe(np.asarray(picture)) for picture in pictures]),
    )


def dataset_of(images, labels=None):
    """One split, with a box in each image."""
    count = len(images.files)
    objects = Objects(
        images=np.arange(count),
        xywh=np.full((count, 4), 10.0),
        labels=np.zeros(count, np.int64) if labels is None else np.array(labels),
        areas=np.full(count, 100.0),
        crowd=np.zeros(count, bool),
        usable=np.ones(count, bool),
    )
    classes = [Category(label, f"class {label}") for label in range(objects.labels.max() + 1)]
    return Dataset(Path("data"), classes, {"train": Split("train", Path("data"), images, objects, classes)}, [])


def is_scored(images, dataset):
    return np.isin(images.digests, dataset.splits["val"].images.digests)


def same_partition(labels, truth):
    return len(set(labels)) == len(set(truth)) == len(set(zip(labels, truth, strict=True)))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_predicted_hashes_are_the_librarys_of_the_altered_image(random):
    grey = np.array(scene(random).convert("L").resize((32, 32)))
    (predicted,) = hash_search.warped_hashes(grey[None])
    altered = hash_search.warped(np.stack([grey] * len(predicted)), hash_search.WARPS).round().astype(np.uint8)
    hashes = [imagehash.phash(Image.fromarray(image[4:28, 4:28]), 8, 3).hash.ravel() for image in altered]
    assert np.bitwise_count(predicted ^ appearance.pack(np.array(hashes))).mean() < 5


def test_each_kind_of_copy_is_grouped_with_its_original_and_with_no_other(random):
    originals = [scene(random) for _ in CHANGES]
    copies = [change(original) for change, original in zip(CHANGES.values(), originals, strict=True)]
    groups = find_groups(images_of(originals + copies, random)).groups.reshape(2, -1)
    assert [name for name, (first, second) in zip(CHANGES, groups.T, strict=True) if first != second] == []
    assert len(set(groups[0])) == len(CHANGES)


def test_frames_are_grouped_whether_objects_move_or_the_camera_does(random):
    frames = []
    for _ in range(3):
        background = scene(random)
        frames += [with_disc(background, 16 + 13 * step, 48) for step in range(6)]
        panorama = scene(random, 2 * SIDE)
        frames += [panorama.crop((8 * step, 0, 8 * step + SIDE, SIDE)) for step in range(6)]
    assert same_partition(find_groups(images_of(frames, random)).groups, np.arange(36) // 6)


def test_one_bright_object_does_not_make_two_scenes_copies(random):
    dark = [ImageEnhance.Brightness(scene(random)).enhance(0.3) for _ in range(30)]
    names = [f"{number:04}.png" for number in range(30)]
    images = images_of([with_disc(picture, 40, 40, 20) for picture in dark], random, names, [[(20, 20, 41, 41)]] * 30)
    assert len(set(find_groups(images).copies)) == 30
    assert not seen(images.take(np.arange(15, 30)), [remember("", images.take(np.arange(15)))]).any()


@pytest.mark.parametrize("name", ["demo", "demo-context", "demo-video"])
def test_generated_data_does_not_leak(name):
    generate(Path("data"), {"train": 32, "valid": 16} if name != "demo-video" else {"train": 6, "valid": 3}, name=name)
    train, val = open_for_training("data").splits.values()
    assert not leaking(val.images, train.images).any()
    assert not leaking(val.images, None, [remember("", train.images)]).any()


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (["a_jpg.rf.0123abcd.jpg", "x/a_jpg.rf.4567abcd.jpg", "a.jpg", "b_jpg.rf.0123abcd.jpg"], [0, 0, 0, 1]),
        (["cam0_000000.jpg", "cam0_000007.jpg", "cam0-2_000000.jpg", "cam0-2_000001.jpg"], [0, 0, 1, 1]),
        (["yard_frame_1.png", "yard_frame_2.png", "gate_frame_1.png"], [0, 0, 1]),
        (["0001.png", "0002.png", "IMG_0001.jpg", "IMG_0002.jpg", "x/a.jpg", "y/a.jpg"], range(6)),
        (["2008_000001.jpg", "2008_000002.jpg", "2009_000001.jpg", "image_000000.jpg", "image_000001.jpg"], range(5)),
    ],
)
def test_names_group_copies_and_frames_but_not_a_plain_numbering(random, names, groups):
    images = images_of([scene(random) for _ in names], random, names)
    assert same_partition(find_groups(images).groups, groups)


@pytest.mark.parametrize("naming", ["{}.png", "2025-03-01T12-{:02}-00.png"])
def test_a_fixed_camera_is_held_out_in_runs(random, caplog, naming):
    caplog.set_level("INFO", "detector")
    background = scene(random)
    frames = [with_disc(background, *random.integers(10, 86, 2), 6) for _ in range(60)]
    images = images_of(frames, random, [naming.format(number) for number in range(60)])
    dataset = train_and_val(dataset_of(images.take(random.permutation(60))))
    assert np.flatnonzero(is_scored(images, dataset)).tolist() == [*range(24, 30), *range(54, 60)]
    assert "runs of neighbours" in caplog.text


def test_one_video_under_random_names_is_held_out_in_runs_of_similar_frames(random):
    panorama = scene(random, 4 * SIDE)
    images = images_of([panorama.crop((4 * step, 0, 4 * step + SIDE, SIDE)) for step in range(70)], random)
    held = is_scored(images, train_and_val(dataset_of(images)))
    assert held.sum() == 14
    assert np.diff(held).sum() <= 10  # seams, where a random fifth would have over 20


@pytest.mark.parametrize("seed", range(5))
def test_every_class_keeps_training_boxes(seed):
    random = np.random.default_rng(seed)
    labels = [0] * 10 + [1, 1, 2, 2, 3, 4, 5, 6]
    held_out = train_and_val(dataset_of(images_of([scene(random) for _ in labels], random), labels))
    folds = make_folds(held_out, 2)
    for dataset in (held_out, *folds):
        assert set(dataset.splits["train"].objects.labels) == set(labels)
        assert len(dataset.splits["val"])
    assert sum(len(fold.splits["val"]) for fold in folds) == 14


def test_new_images_move_no_earlier_one_and_a_stored_hold_out_is_restored(random):
    originals = [scene(random) for _ in range(300)]
    names = [f"{random.bytes(4).hex()}x.png" for _ in originals]
    copies = [original.transpose(0) for original in originals[:20]]
    images = images_of(originals + copies, random, names + [f"flip-{name}" for name in names[:20]])
    first = train_and_val(dataset_of(images.take(np.arange(200))))
    later = train_and_val(dataset_of(images.take(random.permutation(320))))
    held = is_scored(images, later)
    assert (held[:200] == is_scored(images, first)[:200]).all()
    assert (held[:20] == held[300:]).all()
    assert held[200:300].any()
    restored = train_and_val(dataset_of(images), held_out=first.held_out)
    assert (is_scored(images, restored) == is_scored(images, first)).all()


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_added_and_fine_tuned_nothing_scored_was_trained_on(seed):
    """The test knows which scene each image shows. It adds scenes and copies, drops images, and changes ancestors."""
    random = np.random.default_rng(seed)

    def new_shots(count):
        return [Shot(scene(random), scattered(random, 3)) for _ in range(count)]

    def images_from(shots):
        return images_of([shot.picture for shot in shots], random, boxes=[shot.boxes for shot in shots])

    def altered(shot):
        shot = shot.mirrored() if random.random() < 0.5 else shot
        return shot._replace(picture=random.choice(list(LIGHT_CHANGES.values()))(shot.picture))

    scenes = new_shots(6)
    images = images_from(scenes)
    shows = dict(zip(images.digests.tolist(), range(6), strict=True))
    ancestors = [("", set())]  # what each remembers, and the scenes that it has truly seen

    def scenes_in(images):
        return {shows[digest] for digest in images.digests.tolist()}

    for _ in range(5):
        copied = random.integers(len(scenes), size=random.integers(6)).tolist()
        fresh = new_shots(random.integers(3, 9))
        added = images_from([altered(scenes[number]) for number in copied] + fresh)
        shows.update(zip(added.digests.tolist(), [*copied, *range(len(scenes), len(scenes) + len(fresh))], strict=True))
        scenes += fresh
        images = images.take(random.random(len(images.files)) < 0.8).joined(added)

        parents = [ancestors[number] for number in (-1, random.integers(len(ancestors)))]
        trained_on = merged(*(text for text, _ in parents))
        known = set().union(*(numbers for _, numbers in parents))
        dataset = train_and_val(dataset_of(images), [trained_on])
        unseen = images.take(~seen(images, [trained_on]))
        folds = make_folds(dataset, 2, [trained_on]) if 2 * len(unseen.files) >= len(images.files) else []
        for train, val in (part.splits.values() for part in (dataset, *folds)):
            assert len(val)
            assert not scenes_in(val.images) & (known | scenes_in(train.images))
        assert scenes_in(unseen) == scenes_in(images) - known
        training = dataset.splits["train"].images
        ancestors.append((remember(trained_on, training), known | scenes_in(training)))


def test_frames_of_a_video_that_was_trained_on_are_not_held_out_and_not_called_seen(random):
    panorama = scene(random, 2 * SIDE)
    frames = [panorama.crop((8 * step, 0, 8 * step + SIDE, SIDE)) for step in range(12)]
    images = images_of(frames + [scene(random) for _ in range(10)], random)
    trained_on = [remember("", images.take(np.array([0])))]
    assert not is_scored(images, train_and_val(dataset_of(images), trained_on))[:12].any()
    assert seen(images, trained_on).tolist() == [True] + [False] * 21


def test_weights_that_have_seen_the_data_are_refused_a_hold_out_and_folds(random):
    images = images_of([scene(random) for _ in range(12)], random)
    dataset = train_and_val(dataset_of(images))
    trained_on = remember("", dataset.splits["train"].images)
    with pytest.raises(detector.UserError, match="would leak"):
        make_folds(dataset, 2, [trained_on])
    everything = remember(trained_on, images)
    with pytest.raises(detector.UserError, match="12 of its 12 images"):
        train_and_val(dataset_of(images), [everything])
    assert len(everything) == len("2:") + 12 * 40 * 4 // 3
    with pytest.raises(detector.UserError, match="damaged"):
        seen(images, [everything[:-4]])


def weights_that_saw(images):
    checkpoint = open_weights(ROOT / "tests/stored/1/run/last.safetensors")
    card = checkpoint.card.model_copy(update={"trained_on": remember("", images)})
    save_checkpoint(Path("weights.safetensors"), replace(checkpoint, card=card))
    return "weights.safetensors"


def test_val_of_one_split_scores_only_what_the_weights_have_not_seen(cli, few):
    train, val = open_for_training(few / "train").splits.values()
    command = ["val", "--data", few / "train", "--weights", weights_that_saw(train.images)]
    scores = cli(*command, "--json").json
    assert (scores["images"], scores["left_out"], scores["leak_share"]) == (len(val), len(train), 0)
    assert sum(row["boxes"] for row in scores["per_class"]) == len(val.objects.labels)
    assert f"The other {len(train)}" in cli(*command).out
    weights_that_saw(train.images.joined(val.images))
    assert cli(*command).refused("12 of the 12 images", "--split train")
    assert cli(*command, "--split", "train", "--json").json["leak_share"] == 1


@pytest.mark.usefixtures("no_plots")
def test_a_users_leaking_splits_are_kept_and_the_share_is_beside_every_score(cli, data, caplog):
    for name in ("0001.png", "0002.png"):
        Image.open(data / "train" / name).transpose(0).save(data / "valid" / name)

    def mirror_boxes(coco):
        boxes = json.loads((data / "train" / ANNOTATIONS).read_text())["annotations"]
        mirrored = [box | {"id": 1000 + box["id"]} for box in boxes if box["image_id"] <= 2]
        for box in mirrored:
            box["bbox"][0] = 160 - box["bbox"][0] - box["bbox"][2]
        coco["annotations"] = mirrored + [box for box in coco["annotations"] if box["image_id"] > 2]

    edit_json(data / "valid" / ANNOTATIONS, mirror_boxes)
    assert len(open_for_training(data).splits["val"]) == 5
    assert "(40.0%)" in caplog.text
    checked = cli("check", "--data", data, "--json").json
    assert [split["leak_share"] for split in checked["splits"]] == [None, 0.4]
    assert [(problem["kind"], problem["count"]) for problem in checked["problems"]] == [("near_copy", 2)]

    Path("none.json").write_text("[]")
    for scored in (["--predictions", "none.json"], ["--weights", ROOT / "tests/stored/1/model.onnx"]):
        assert "40.0% of the scored images" in cli("val", "--data", data, *scored, "--out", "out").out
        assert json.loads(Path("out/scores.json").read_text())["leak_share"] == 0.4
        assert "40.0% of the scored images" in Path("out/errors.html").read_text()


def test_unlabelled_images_leave_out_every_scored_split_and_its_copies(data):
    generate(Path("more"), {"test": 3, "spare": 2}, seed=1)
    shutil.move("more/test", data / "test")
    for name in ("valid", "test"):
        Image.open(data / name / "0001.png").rotate(90).save(f"more/spare/{name}.jpg")
    edit_json(data / "test" / ANNOTATIONS, lambda coco: coco.update(annotations=[]))
    shutil.copytree(data, "more/data")
    images = open_unlabelled("more", open_for_training(data))
    assert [Path(file).parts[-2:] for file in images.files] == [("spare", "0001.png"), ("spare", "0002.png")]
