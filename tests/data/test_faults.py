"""Bad data is refused with its cause, or counted and reported."""

import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detector import UserError
from detector.config.yaml_files import dump_yaml, read_yaml
from detector.data.dataset import open_dataset
from detector.data.demo import generate
from detector.model.builder import build
from detector.model.spec import Architecture, read_spec
from detector.runtime import limits
from tests.support import ANNOTATIONS, edit_json, run


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda coco: coco["images"][1].update(id="1"), ["two images have the id 1", "0001.png", "0002.png"]),
        (lambda coco: coco["annotations"][2].update(image_id=99), ["image_id 99", "does not exist"]),
        (lambda coco: coco["annotations"][2].update(category_id=0), ["category_id 0", "does not exist"]),
        (lambda coco: coco["annotations"][2].update(bbox=[1, 2, 3]), ["number 3", "four numbers"]),
        (lambda coco: coco["annotations"][2].update(bbox=[1, 2, 3, float("nan")]), ["number 3", "four numbers"]),
        (lambda coco: coco["annotations"][2].update(iscrowd="maybe"), ["iscrowd"]),
        (lambda coco: coco["images"][1].update(width=320), ["320x160", "160x160", "0002.png"]),
        (lambda coco: coco["categories"][1].update(id=1), ["'circle' and 'square'"]),
        (lambda coco: coco.pop("images"), ["no 'images'"]),
    ],
)
@pytest.mark.parametrize("command", ["check", "train"])
def test_refusals(cli, data, command, change, words):
    edit_json(data / "train" / ANNOTATIONS, change)
    assert cli(command, "--data", data).refused(ANNOTATIONS, *words)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [('[{"image_id": 1, "score": 1}]', "results list"), ('{"images": [', "line 1"), ("[" * 10**5, "nested")],
    ids=["results", "cut off", "deep"],
)
def test_files_that_are_not_annotations(cli, text, words):
    Path("labels.json").write_text(text)
    assert cli("check", "--data", "labels.json").refused(words)


def test_what_cannot_be_used_is_counted(cli, data):
    def spoil(coco):
        clean = {"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20], "area": 300}
        coco["categories"].append({"id": 9, "name": "unseen"})
        coco["annotations"] = [
            clean,
            clean,
            clean | {"bbox": [5, 5, 0, 20]},
            clean | {"bbox": [200, 5, 20, 20]},
            clean | {"bbox": [150, 5, 20, 20]},
            clean | {"bbox": [9, 9, 20, 20], "area": 5000},
            clean | {"iscrowd": True},
            clean | {"image_id": 2},
        ]

    edit_json(data / "train" / ANNOTATIONS, spoil)
    (data / "train/0002.png").unlink()
    (data / "train/0003.png").write_bytes((data / "train/0003.png").read_bytes()[:500])
    shutil.copy(data / "train/0004.png", data / "valid/0005.png")
    found = cli("check", "--data", data, "--json").json
    kinds = "missing_image unreadable_image empty_box outside_box clipped_box duplicate_box area_replaced shared_image"
    counted = {problem["kind"]: problem["count"] for problem in found["problems"]}
    assert counted == dict.fromkeys(kinds.split(), 1) | {"untrained_class": 3}
    train = found["splits"][0]
    assert (train["images"], train["boxes"], train["crowds"], train["backgrounds"]) == (10, 3, 1, 9)
    assert [category["name"] for category in found["classes"]] == ["circle", "square", "triangle", "unseen"]
    assert Path(train["samples"]).exists()
    assert open_dataset(data).splits["train"].objects.areas[[0, 5]].tolist() == [300, 400]


ODD = [
    None,
    True,
    -1,
    0,
    1.5,
    1e308,
    10**400,
    float("inf"),
    "",
    "x",
    "\ud800",
    "\0",
    "../..",
    [],
    [[]],
    [1, "a"],
    {},
    {"a": None},
]


def mutate(value, random):
    """Replace or remove one part, at any depth."""
    if isinstance(value, dict | list) and value and random.random() < 0.9:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, value = keys[random.integers(len(keys))], value.copy()
        if random.random() < 0.1:
            del value[key]
        else:
            value[key] = mutate(value[key], random)
        return value
    return ODD[random.integers(len(ODD))]


def garble(text, random):
    content = bytearray(text.encode(errors="replace"))
    for _ in range(random.integers(1, 4)):
        place = random.integers(len(content))
        content[place : place + random.integers(3)] = (
            random.choice([*b"[]{}:,&*!?-|%\"'\n\t\xff0"], 1).astype("B").tobytes()
        )
    return content


def fuzz(original, path, use, rounds):
    random, refused = np.random.default_rng(0), 0
    for number in range(rounds):
        path.write_bytes(
            json.dumps(mutate(original, random)).encode() if number % 3 else garble(json.dumps(original), random)
        )
        try:
            use(path)
        except UserError as error:
            assert 20 < len(str(error)) < 1500
            refused += 1
    return refused / rounds


@pytest.fixture
def two_dots(tmp_path):
    """Fuzzing opens a data set hundreds of times, so its images are few and tiny."""
    generate(tmp_path / "dots", {"valid": 2})
    folder = tmp_path / "dots/valid"
    for number, file in enumerate(folder.glob("*.png")):
        Image.new("RGB", (8, 8), number).save(file)
    edit_json(folder / ANNOTATIONS, lambda coco: [image.update(width=8, height=8) for image in coco["images"]])
    edit_json(folder / ANNOTATIONS, lambda coco: coco["annotations"][0].update(attributes={"rotation": 30}, ignore=0))
    return folder.parent


def test_fuzzed_annotations(two_dots):
    path = two_dots / "valid" / ANNOTATIONS
    assert 0.3 < fuzz(json.loads(path.read_text()), path, open_dataset, 900) < 1


@pytest.mark.parametrize(
    "spec",
    [
        {"box_format": "xywh", "val": {"annotations": f"valid/{ANNOTATIONS}", "images": "valid"}},
        {"path": ".", "val": ["valid"], "nc": 2, "names": {"0": "a", "1": "b"}},
    ],
)
def test_fuzzed_data_yaml(two_dots, spec):
    (two_dots / "valid/0001.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert 0.3 < fuzz(spec, two_dots / "data.yaml", open_dataset, 400) < 1


def test_fuzzed_labelme(two_dots):
    shape = {"label": "a", "shape_type": "rectangle", "points": [[1, 1], [5, 5]], "group_id": 1, "flags": {"ignore": 1}}
    content = {"shapes": [shape | {"attributes": {"rotation": 5}}], "imagePath": "0001.png", "imageWidth": 8}
    (two_dots / "valid" / ANNOTATIONS).unlink()
    assert 0.2 < fuzz(content, two_dots / "valid/0001.json", lambda path: open_dataset(path.parent, True), 200) < 1


def test_fuzzed_model_yaml(tmp_path):
    spec = {
        "scales": {"n": {"depth": 1, "width": 1, "max_channels": 16}},
        "nodes": {
            "a": {"type": "conv", "channels": 8, "stride": 8},
            "b": {"type": "c3k2", "from": ["a"], "channels": 8},
        },
        "attention": {"b": {"type": "window", "at": "inner", "heads": 2, "window": {"n": 3}}},
        "head": {"from": ["b"]},
    }
    assert (
        0.3
        < fuzz(spec, tmp_path / "m.yaml", lambda path: build(Architecture(spec=read_spec(path), scale="n"), 1), 600)
        < 1
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_written(tmp_path, encoding):
    path = tmp_path / "a.yaml"
    path.write_text(
        "a: 1e-3\r\nb: off\r\nc: [no, 010, 1:30, 2020-01-01, é]\r\nd: &x {k: true}\r\ne: {<<: *x, j: ~}", encoding
    )
    wanted = {
        "a": 0.001,
        "b": "off",
        "c": ["no", "010", "1:30", "2020-01-01", "é"],
        "d": {"k": True},
        "e": {"k": True, "j": None},
    }
    assert read_yaml(path) == wanted
    wanted |= {"f": "1e3", "g": 1e-7}
    path.write_text(dump_yaml(wanted), "utf-8")
    assert read_yaml(path) == wanted


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_input_past_each_limit_is_refused_in_little_memory(data):
    Path("deep.yaml").write_text("a: " + "[" * 100_000)
    Path("long.yaml").write_text("#" * (limits.YAML_BYTES + 1))
    Path("laughs.yaml").write_text(
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    )
    Path("chain.yaml").write_text("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)))
    with open("huge.json", "wb") as file:
        file.truncate(limits.ANNOTATION_BYTES + 1)
    (data / "train/0001.png").write_bytes(png_header(13_000, 12_000))
    (data / "valid/0001.png").write_bytes(png_header(60_000, 60_000))
    inputs = ["deep.yaml", "long.yaml", "laughs.yaml", "chain.yaml", "huge.json", data / "train", data / "valid"]
    script = """import re, sys; from detector.cli import main
assert {main(["check", "--data", name]) for name in sys.argv[1:]} == {2}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    done = run([sys.executable, "-c", script, *inputs])
    assert done.stderr.count("past the limit") == len(inputs)
    assert int(done.stdout) < 2**20
