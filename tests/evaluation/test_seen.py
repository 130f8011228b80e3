"""What counts as seen, what a hold-out keeps together, and what an exported file tells of its training images."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector.data.dataset import open_dataset
from detector.data.splitting import leaks
from detector.data.splitting.groups import find_groups
from detector.data.splitting.hold_out import open_for_training, train_and_val
from detector.data.splitting.leaks import leak_share, leaking, open_for_scoring
from detector.data.splitting.lineage import UNKNOWN, as_reference, merged, remember, seen
from detector.deploy.metadata import read_metadata, with_header
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.evaluation.shots import LOSSLESS, NAMINGS, SIDE, Shot, plain, read, scattered, shoot, textured, write
from tests.support import ROOT

STORED = ROOT / "tests/stored/3"


@pytest.fixture
def random():
    return np.random.default_rng(0)


def photos(random, count, objects=3):
    return [shoot(textured(random), scattered(random, objects)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(14))
def test_no_new_shot_is_seen_and_no_lossless_copy_is_unseen(seed):
    random = np.random.default_rng(seed)
    backgrounds = [random.choice([plain, textured, textured])(random) for _ in range(1 + seed % 5)]
    usual_places = [scattered(random, random.integers(1, 3)) for _ in backgrounds]
    objects = [
        lambda _: scattered(random, 1),
        lambda _: scattered(random, random.integers(4)),
        usual_places.__getitem__,
    ]
    cameras = [number % len(backgrounds) for number in range(50)]
    shots = [shoot(backgrounds[camera], objects[seed % 3](camera), random) for camera in cameras]
    naming = list(NAMINGS.values())[seed % len(NAMINGS)]
    names = [naming(number, camera, random) for number, camera in enumerate(cameras)]
    suffix = random.choice(["png", "jpg"])

    train, val = open_for_training(write("first", shots[:30], names, suffix)).splits.values()
    assert 0.15 <= len(val) / 30 <= 0.25
    assert {cameras[number] for number in train.images.ids} == set(cameras)
    assert not leaking(val.images, train.images).any()

    trained_on = [remember("", train.images)]
    was_trained_on = np.isin(np.arange(50), train.images.ids.astype(int))
    assert not seen(read(write("new", shots[30:], names[30:], suffix)), trained_on).any()
    # The copies have other names and other boxes.
    everything = read(write("all", shots, names, suffix))
    copies = [Shot(Image.open(file), shots[0].boxes + scattered(random, 1)) for file in everything.files]
    assert (seen(everything, trained_on) == was_trained_on).all()
    assert (
        seen(read(write("copies", copies, suffix=random.choice(list(LOSSLESS)))), trained_on) == was_trained_on
    ).all()

    train, val = open_for_training("all", trained_on).splits.values()
    assert 0.14 <= len(val) / 50 <= 0.25
    assert not was_trained_on[val.images.ids.astype(int)].any()


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGB", "webp"), ("P", "gif"), ("P", "png"), ("RGBA", "tiff"), ("L", "pgm")]
)
def test_the_same_pixels_in_another_mode_are_seen(random, mode, suffix):
    greys = [Shot(shot.picture.convert("L"), []) for shot in photos(random, 3)]
    trained_on = [remember("", read(write("first", greys[:2])))]
    copies = [Shot(picture.convert(mode), []) for picture, _ in greys]
    assert seen(read(write("copies", copies, suffix=suffix)), trained_on).tolist() == [True, True, False]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_compressed_or_mirrored_copy_is_seen_by_its_boxes(random, is_fixed):
    background = textured(random)
    shots = [shoot(background, scattered(random, 3)) for _ in range(20)] if is_fixed else photos(random, 20, objects=1)
    trained_on = [remember("", read(write("first", shots[:10])))]
    copies = [shot.mirrored() if number % 2 else shot for number, shot in enumerate(shots)]
    assert seen(read(write("copies", copies, suffix="jpg")), trained_on).tolist() == [True] * 10 + [False] * 10


def test_a_crop_beside_its_original_is_seen_only_with_the_same_objects(random):
    backgrounds = [textured(random) for _ in range(8)]
    shots = [shoot(background, scattered(random, 2, sizes=(5, 7), side=80)) for background in backgrounds]
    crops = [shot.cropped(3, 6, 86) for shot in shots[:4]]
    others = [shoot(background, scattered(random, 2, sizes=(5, 7), side=80)) for background in backgrounds[4:]]
    images = read(write("all", shots + crops + others))
    assert seen(images, [remember("", images.take(np.arange(8)))]).tolist() == [True] * 12 + [False] * 4
    assert find_groups(images).groups.max() == 7


def tiles(random, pictures, stride):
    side = SIDE + 2 * stride
    wholes = [shoot(textured(random, side, side), scattered(random, 30, side=side)) for _ in range(pictures)]
    places = [(x, y) for x in range(3) for y in range(3)]
    return [whole.cropped(x * stride, y * stride, SIDE) for whole in wholes for x, y in places]


@pytest.mark.parametrize(
    ("naming", "stride"),
    [
        ("{random}", 48),
        ("{random}", 77),
        ("field{picture}_{x}_{y}_{x}96_{y}96", 96),
        ("P00{picture}__96__{x}___{y}", 96),
        ("IMG_000{picture}_r{x}c{y}", 96),
        ("field{picture}/x{x}_y{y}", 96),
        ("field{picture}-tile-{x}{y}", 96),
    ],
)
def test_the_tiles_of_a_picture_stay_on_one_side(random, naming, stride):
    places = [(picture, x, y) for picture in range(4) for x in range(3) for y in range(3)]
    names = [naming.format(picture=picture, x=x, y=y, random=random.bytes(4).hex()) for picture, x, y in places]
    _, val = open_for_training(write("tiles", tiles(random, 4, stride), names, "jpg")).splits.values()
    assert len(val) == 9
    assert len(set(val.images.ids // 9)) == 1


def test_tiles_that_share_objects_with_training_tiles_leak(random):
    images = read(write("tiles", tiles(random, 2, 48)))
    is_scored = np.isin(np.arange(18), [4, *range(9, 18)])
    assert leaking(images.take(is_scored), images.take(~is_scored)).tolist() == [True] + [False] * 9


def test_a_camera_with_a_minority_of_the_images_is_trained_on(random):
    background = textured(random)
    shots = [shoot(background, scattered(random, 2)) for _ in range(6)] + photos(random, 24)
    images = read(write("all", shots))
    digests = images.digests.copy()
    digests[:6] = np.arange(1, 7)  # the lowest draws there are
    dataset = open_dataset("all")
    (split,) = dataset.splits.values()
    dataset = replace(dataset, splits={"train": replace(split, images=replace(images, digests=digests))})
    assert train_and_val(dataset).splits["val"].images.ids.min() >= 6


def test_weights_with_the_first_encoding_still_know_their_images():
    trained_on = load_checkpoint(STORED / "run/last.safetensors").card.trained_on
    assert trained_on.startswith("1:")
    files = [*sorted(STORED.glob("data/train/*.png")), STORED / "data/valid/0001.png"]
    shots = [Shot(Image.open(file), []) for file in files]
    later = remember(trained_on, read(write("third", shots[2:])))
    for images in (
        read(STORED / "data/train").joined(read(STORED / "data/valid")),
        read(write("b", shots, suffix="bmp")),
    ):
        assert seen(images, [trained_on]).tolist() == [True, True, False]
        assert seen(images, [later]).all()
    assert open_for_scoring(STORED / "data", "train", trained_on).leak_share == 1


def test_an_exported_file_with_the_first_encoding_still_knows_its_images(cli):
    assert cli("val", "--weights", STORED / "model.onnx", "--data", STORED / "data/train").refused("2 of the 2 images")


def test_nothing_is_claimed_of_weights_from_unknown_images_or_of_their_descendants(random, caplog):
    train, val = open_for_training(write("all", photos(random, 10)), [UNKNOWN]).splits.values()
    assert "may be held out" in caplog.text
    descendant = merged("", remember(UNKNOWN, train.images))
    for trained_on in (UNKNOWN, descendant, as_reference(descendant)):
        caplog.clear()
        assert leak_share(val.images, train.images, [trained_on]) is None
        assert "trained on unknown images" in caplog.text
    assert leak_share(val.images, train.images, [""]) == 0
    assert open_for_scoring("all", trained_on=descendant).left_out == len(train)
    assert open_for_scoring("all", trained_on=UNKNOWN).left_out == 0


def test_an_exported_file_holds_no_hashes_and_finds_them_only_beside_its_weights(cli, random):
    images = read(write("all", photos(random, 10)))
    checkpoint = load_checkpoint(STORED / "run/last.safetensors")
    own, other = (remember("", images.take(np.arange(count))) for count in (7, 4))
    content = with_header((STORED / "model.onnx").read_bytes(), {"trained_on": own})
    assert len(json.loads(read_metadata(content)["detector"])["trained_on"]) == 65
    assert own[2:30].encode() not in content
    assert with_header(content, {}) == content

    def left_out():
        return cli("val", "--weights", "run/best.onnx", "--data", "all", "--json").json["left_out"]

    def save_weights(name, trained_on):
        card = checkpoint.card.model_copy(update={"trained_on": trained_on})
        save_checkpoint(Path("run", name), replace(checkpoint, card=card))

    Path("run").mkdir()
    Path("run/best.onnx").write_bytes(content)
    Path("run/broken.safetensors").write_bytes(b"\xff" * 20)
    save_weights("best.safetensors", other)
    Path("run/run.json").write_text(json.dumps({"card": {"trained_on": other}}))
    assert left_out() == 0
    save_weights("renamed.safetensors", own)
    assert left_out() == 7
    Path("run/renamed.safetensors").unlink()
    Path("run/run.json").write_text(json.dumps({"card": {"trained_on": own}}))
    assert left_out() == 7


def test_the_training_images_are_read_again_only_when_a_file_has_changed(random, monkeypatch):
    shots = photos(random, 8)
    write("set/train", shots[:4])
    write("set/valid", shots[4:])
    assert open_for_scoring("set").leak_share == 0
    with monkeypatch.context() as patch:
        patch.setattr(leaks, "read_images", None)
        assert open_for_scoring("set").leak_share == 0
    shutil.copy("set/valid/0.png", "set/train/0.png")
    assert open_for_scoring("set").leak_share == 0.25
    write("set/valid", shots[1:5])
    assert open_for_scoring("set").leak_share == 1


def test_val_reads_a_runs_data_as_the_run_did(cli, random):
    Path("set/images").mkdir(parents=True)
    Path("set/labels").mkdir()
    Path("set/data.yaml").write_text("train: images\nnames: [circle]\n")
    for number, shot in enumerate(photos(random, 8)):
        shot.picture.save(f"set/images/{number}.png")
        if number < 2:
            Path(f"set/labels/{number}.txt").write_text("0 0.5 0.5 0.2 0.2")
    shutil.copy(STORED / "model.onnx", "best.onnx")
    Path("run.json").write_text(json.dumps({"settings": {"data": "set", "missing_labels": "skip"}}))
    assert cli("val", "--weights", "best.onnx", "--json").json["images"] == 2
    assert cli("val", "--weights", "best.onnx", "--missing-labels", "background", "--json").json["images"] == 8
