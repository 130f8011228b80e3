"""The end of the ONNX file, on made-up maps: in half precision, at a large `max_det` and at any size."""

import functools
import sys

import numpy as np
import onnx
import pytest

from detector.config.card import Postprocess
from detector.deploy.assembly import with_outputs
from detector.deploy.decoding import Maps
from detector.inference.onnx_engine import open_session
from detector.inference.onnx_network import map_names
from detector.ops.boxes import iou
from detector.postprocess.arrays import best_rows, decode_maps
from tests.deploy.half_precision import rounded_to_half
from tests.support import NMS_FREE

LEVELS = (32,)
DEFAULT = {"nms": True, "iou": 0.6, "voters": 500}


def scene(size, classes, objects, seed=0):
    """Maps in which nine anchors find each object, with jitter. The last class and the largest box are among them."""
    random = np.random.default_rng(seed)
    rows, columns = np.array(size) // LEVELS[0]
    distances = random.uniform(1, 2, (4, rows, columns))
    logits = random.normal(-9, 0.5, (classes, rows, columns))
    places = random.permutation([(y, x) for y in range(1, rows - 1, 3) for x in range(1, columns - 1, 3)])[:objects]
    for number, (y, x) in enumerate(places):
        half_side = rows / 2.2 if number == 0 else random.uniform(1, 1.4)
        label = classes - 1 if number == 0 else random.integers(classes)
        for dy, dx in np.ndindex(3, 3):
            shift = np.array([dx - 1, dy - 1, 1 - dx, 1 - dy])
            distances[:, y + dy - 1, x + dx - 1] = half_side * random.uniform(0.96, 1.04, 4) + shift
            logits[label, y + dy - 1, x + dx - 1] = random.uniform(0.5, 3)
    return [distances[None].astype(np.float32), logits[None].astype(np.float32)]


@functools.cache
def tail(size, classes, **options):
    """A `size` of None leaves it free."""
    sides = [side // LEVELS[0] for side in size] if size else ["rows", "columns"]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1 if size else "batch", channels, *sides])
        for name, channels in zip(map_names(LEVELS), (4, classes), strict=True)
    ]
    body = onnx.helper.make_model(onnx.helper.make_graph([], "maps", inputs, []), ir_version=10)
    maps = Maps(levels=LEVELS, classes=classes, bins=1, size=size)
    return with_outputs(body, maps, Postprocess(**NMS_FREE | options), "detections")


def run(model, maps):
    return open_session(model.SerializeToString()).run(None, dict(zip(map_names(LEVELS), maps, strict=True)))[0]


def in_numpy(maps, **options):
    postprocess = Postprocess(**NMS_FREE | options)
    anchors = decode_maps([level_map[0] for level_map in maps], LEVELS)
    return best_rows(anchors, postprocess, conf=0.001 if postprocess.nms else 0)


@pytest.mark.parametrize(
    ("side", "classes", "free"), [(640, 80, True), (8192, 80, True), (2048, 1203, False)], ids=["640", "8192", "lvis"]
)
def test_half_precision_keeps_every_box_and_class(side, classes, free):
    maps = scene((side, side), classes, objects=36)
    exact = in_numpy(maps, **DEFAULT)
    (rows,) = run(rounded_to_half(tail(None if free else (side, side), classes, **DEFAULT)), maps)
    assert np.isfinite(rows).all()
    exact = exact[exact[:, 4] > 0.25]
    rows = rows[rows[:, 4] > 0.25]
    assert len(rows) == len(exact) == 36
    matched = rows[iou(exact[:, :4], rows[:, :4]).argmax(1)]
    np.testing.assert_array_equal(matched[:, 5], exact[:, 5])
    np.testing.assert_allclose(matched[:, :4], exact[:, :4], atol=side / 500)  # a few of float16's steps


def test_half_precision_pads_a_small_input_with_scores_of_0():
    (rows,) = run(rounded_to_half(tail(None, 80)), scene((32, 64), 80, objects=0))
    assert rows.shape == (300, 6)
    assert np.isfinite(rows).all()
    assert (rows[:, 4] > 0).sum() == 2 * 80


@pytest.mark.parametrize("seed", range(12))
def test_the_file_gives_what_numpy_gives_down_to_the_lowest_score(seed):
    random = np.random.default_rng(seed)
    size = tuple(32 * int(side) for side in random.integers(1, 24, 2))
    classes = int(random.integers(1, 6))
    options = {
        "nms": seed % 4 > 0,
        "agnostic": seed % 3 == 0,
        "multi_label": seed % 5 > 0,
        "iou": random.uniform(0.3, 0.7),
        "max_det": int(random.choice([5, 300])),
        "voters": int(random.choice([0, 30, 500])),
    }
    sides = (size[0] // 32, size[1] // 32)
    maps = [random.uniform(1, 3, (1, 4, *sides)), random.normal(-7, 2, (1, classes, *sides))]
    maps = [level_map.astype(np.float32) for level_map in maps]
    exact = in_numpy(maps, **options)
    is_real = exact[:, 4] > 0
    for model in (tail(size, classes, **options), tail(None, classes, **options)):
        (rows,) = run(model, maps)
        np.testing.assert_array_equal(rows[:, 4] > 0, is_real)
        in_order = [np.sort(found[is_real], axis=0) for found in (rows, exact)]  # scores that all but tie may swap
        np.testing.assert_allclose(*in_order, atol=1e-3)


def test_each_image_of_a_batch_gets_its_own_rows_in_onnx_runtime_and_openvino(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # it would report the import to its makers
    import openvino

    scenes = [scene((640, 960), 80, objects=count, seed=count) for count in (20, 0, 21)]
    batch = [np.concatenate(maps) for maps in zip(*scenes, strict=True)]
    exact = np.stack([in_numpy(maps, **DEFAULT) for maps in scenes])
    model = tail(None, 80, **DEFAULT)
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    for rows in (run(model, batch), compiled(batch)[0]):
        np.testing.assert_allclose(rows[::2, :20], exact[::2, :20], atol=1e-3)
    nothing = [scenes[1][0], scenes[1][1] - 10]
    for rows in (run(model, nothing), compiled(nothing)[0]):
        assert np.isfinite(rows).all()
        assert not rows[..., 4].any()


@pytest.mark.parametrize(
    ("options", "objects"),
    [({"nms": True, "max_det": 1000, "voters": 50_000}, 900), ({"max_det": 4500, "agnostic": True}, 490)],
    ids=["crowd", "nms-free"],
)
def test_a_large_cap_keeps_to_tensorrts_top_k_and_loses_nothing(options, objects):
    maps = scene((3072, 3072), 3, objects)
    model = tail((3072, 3072), 3, **options)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    counts = [constants[node.input[1]].item() for node in model.graph.node if node.op_type == "TopK"]
    assert max(counts) == 3840
    (rows,) = run(model, maps)
    exact = in_numpy(maps, **options)
    assert (rows[:, 4] > 0.25).sum() == (objects if options.get("nms") else 9 * objects)
    np.testing.assert_allclose(rows[:, 4], exact[:, 4], atol=1e-6)
    strong = rows[:, 4] > 0.25  # scores that all but tie may swap
    np.testing.assert_allclose(np.sort(rows[strong], axis=0), np.sort(exact[strong], axis=0), atol=0.01)
