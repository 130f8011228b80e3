import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

import detector
from detector.data.dataset import open_split
from detector.data.splitting.lineage import remember
from detector.deploy import export, int8, onnx_graph, selection
from detector.deploy.graph_builder import GraphBuilder
from detector.deploy.int8_errors import OutputError
from detector.deploy.verify import made_up_images
from detector.inference.onnx_engine import as_input, make_feed, open_session
from detector.media.images import read_image
from detector.model.attention import KINDS
from detector.ops.boxes import iou
from detector.runtime.plugins import load_plugins
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from tests.deploy.converter_rules import refused_by_rknn, refused_by_tensorrt
from tests.deploy.half_precision import rounded_to_half
from tests.support import ANNOTATIONS, MINI, ROOT, all_anchors_of, edit_json, flags, liven, network, run, save


def output(path, images):
    return open_session(Path(path)).run(["output0"], {"images": images})[0]


@pytest.fixture
def mini():
    return save(liven(network(MINI, {"p3": "se"})), Path("w.safetensors"))


@pytest.mark.parametrize(("precision", "dynamic"), [("fp32", True), ("fp16", False)])
def test_a_file_with_every_kind_gives_the_models_outputs(precision, dynamic):
    kinds = list(KINDS)
    assert len(kinds) >= 15
    model = liven(network(MINI, {"p3": kinds[::3], "p4": kinds[1::3], "p5": kinds[2::3]}), 128)
    weights = save(model, Path("w.safetensors"), 128)
    session = open_session(detector.export(weights=weights, dynamic=dynamic, raw=True, precision=precision).file)
    for count, *size in ([3, 96, 64], [1, 352, 736], [2, 32, 32]) if dynamic else [[1, 128, 128]]:
        images = made_up_images(count, size)
        anchors, _ = session.run(None, make_feed(session, images))
        exact = all_anchors_of(model, torch.from_numpy(as_input(images))).numpy()
        assert anchors.dtype == np.float32
        np.testing.assert_allclose(anchors[..., :4], exact[..., :4], atol=0.02 if precision == "fp32" else 2)
        np.testing.assert_allclose(anchors[..., 4:], exact[..., 4:], rtol=2e-3 if precision == "fp32" else 0.1)
    assert [value.name for value in session.get_inputs()] == ["images", "state0"]
    assert [value.name for value in session.get_outputs()] == ["output0", "next_state0"]
    if dynamic:
        stride = 8 * 2 ** (kinds.index("temporal") % 3)
        batch, frames, _, *sides = session.get_inputs()[1].shape
        assert (batch, frames, sides) == ("batch", 3, [f"height/{stride}", f"width/{stride}"])
        assert session.get_outputs()[0].shape == ["batch", "anchors", 7]
    else:
        split = onnx.load(detector.export(weights=weights, layout="split").file)
        assert split.opset_import[0].version == 16
        assert refused_by_tensorrt(split) == set()
        assert refused_by_rknn(split) == {"GridSample", "Not"}  # of deformable and temporal attention


@pytest.mark.parametrize("dynamic", [False, True])
def test_few_anchors_still_give_300_rows(mini, dynamic):
    file = detector.export(weights=mini, nms=dynamic, out="m.onnx", dynamic=dynamic).file
    images = made_up_images(2, (32, 64)) if dynamic else made_up_images(1, (64, 64))
    rows = output(file, as_input(images))
    pairs = 3 * images[0, ::16, ::16, 0].size
    assert rows.shape == (len(images), 300, 6)
    assert (np.diff(rows[..., 4]) <= 0).all() and rows[:, 0, 4].all() and not rows[:, pairs:, 4].any()


@pytest.mark.parametrize(("precision", "loss"), [("fp16", 0.005), ("int8", 0.03)])
def test_each_precision_keeps_its_accuracy(cli, learnt, precision, loss):
    options = flags(weights=learnt.weights, out="m.onnx", precision=precision, data=learnt.data)
    done = cli("export", *options, "--json").json
    assert done["ap_before"] > 0.3 and abs(done["ap_before"] - done["ap_after"]) < loss
    plain = cli("val", *flags(weights="m.onnx", data=learnt.data, rect=False, reduce_jpeg=False), "--json").json
    assert plain["ap"] == done["ap_after"] and done["conf"] <= plain["best_conf"]
    kinds = [node.op_type for node in onnx.load("m.onnx").graph.node]
    assert "BatchNormalization" not in kinds and ("QuantizeLinear" in kinds) == (precision == "int8")


def test_a_layer_that_int8_would_ruin_stays_in_float(monkeypatch):
    model = liven(network(MINI))
    with torch.no_grad():  # One channel, which nothing reads, takes nearly all of its map's 256 steps.
        list(model.named_nodes["down"].block.parameters())[-1][0] = 1000
        next(model.named_nodes["p3"].block.parameters())[:, 0] = 0
    body, _ = onnx_graph.trace_body(model, (64, 64), False, False)
    images = made_up_images(4, (64, 64))
    error = OutputError(body, images)
    monkeypatch.setattr(int8, "MAX_ERROR", 0.002)  # an untrained network hardly minds its input
    guarded = int8.to_int8(body, images)
    monkeypatch.setattr(int8, "MAX_ERROR", np.inf)
    assert error.of(guarded) < 0.002 < error.of(int8.to_int8(body, images))
    assert any(node.op_type == "QuantizeLinear" for node in guarded.graph.node)


@pytest.mark.parametrize("dynamic", [False, True])
def test_tiling_changes_no_int8_value_and_joins_convert_nothing(mini, monkeypatch, dynamic):
    body, _ = onnx_graph.trace_body(load_checkpoint(mini).model(), (64, 64), dynamic, dynamic)
    images = made_up_images(2, (64, 64))
    tiled = int8.to_int8(body, images)
    monkeypatch.setattr(int8, "tile_for_resize", lambda model: model)
    resized = int8.to_int8(body, images)
    assert [[node.op_type for node in m.graph.node].count("Resize") for m in (tiled, resized)] == [0, 1]
    feed = {"images": as_input(made_up_images(3, (160, 32)) if dynamic else images[:1])}
    outputs = (open_session(model.SerializeToString()).run(None, feed) for model in (tiled, resized))
    for found, wanted in zip(*outputs, strict=True):
        np.testing.assert_array_equal(found, wanted)

    makers = {name: node for node in tiled.graph.node for name in node.output}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tiled.graph.initializer}
    joins = [[makers.get(name) for name in node.input] for node in tiled.graph.node if node.op_type == "Concat"]
    joins = [parts for parts in joins if all(part and part.op_type == "DequantizeLinear" for part in parts)]
    assert len(joins) == 2 and all(len({float(constants[part.input[1]]) for part in parts}) == 1 for parts in joins)


def spoil(monkeypatch, damage):
    with_outputs = export.with_outputs

    def damaged(*arguments):
        model = with_outputs(*arguments)
        damage(model)
        return model

    monkeypatch.setattr(export, "with_outputs", damaged)


def wrong_weight(model):
    tensor = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(1.1), tensor.name))


def worst_first(model):
    node = [node for node in model.graph.node if node.op_type == "TopK"][-1]
    node.attribute.append(onnx.helper.make_attribute("largest", 0))


def baked_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1


@pytest.mark.parametrize("damage", [wrong_weight, worst_first, baked_batch])
def test_the_check_catches_a_damaged_export(cli, mini, monkeypatch, damage):
    earlier = detector.export(weights=mini, out="m.onnx").file.read_bytes()
    spoil(monkeypatch, damage)
    dynamic = damage is baked_batch
    failed = cli("export", "--weights", mini, "--out", "m.onnx", "--dynamic", dynamic, "--nms", dynamic)
    assert failed.status == 1 and "failed its check" in failed.err
    assert {path.name: path.read_bytes() for path in Path().glob("*.onnx")} == {"m.onnx": earlier}


def moved(name, amount, where):
    """Adds to one of the network's last maps, at the anchors whose best logit `where` picks."""

    def damage(model):
        op = GraphBuilder("damage/")
        maker = next(node for node in model.graph.node if name in node.output)
        makers = [node for node in model.graph.node if set(node.output) & {name, "logits16"}]
        maker.output[0] = "exact"
        best = op.ReduceMax("exact" if name == "logits16" else "logits16", [1])
        op.Add("exact", op.Mul(op.as_float(where(op, best)), amount), name=name)
        nodes = list(model.graph.node)
        place = 1 + max(nodes.index(node) for node in makers)
        model.graph.initializer.extend(op.constants)
        for offset, node in enumerate(op.nodes):
            model.graph.node.insert(place + offset, node)

    return damage


def weakest(op, best):
    return op.Equal(best, op.ReduceMin(best))


def strongest(op, best):
    return op.Equal(best, op.ReduceMax(best))


@pytest.mark.parametrize(
    ("damage", "passes"),
    [
        (moved("logits16", -3.0, weakest), True),
        (moved("distances16", 5.0, weakest), True),
        (moved("logits16", 20.0, weakest), False),
        (moved("logits16", -20.0, strongest), False),
        (moved("logits16", np.nan, weakest), False),
        (moved("distances16", 5.0, strongest), False),
    ],
    ids=["background score", "background box", "false detection", "lost detection", "nan", "moved detection"],
)
def test_the_fp16_check_judges_what_can_become_a_detection(cli, learnt, monkeypatch, damage, passes):
    spoil(monkeypatch, damage)
    done = cli("export", "--weights", learnt.weights, "--out", "m.onnx", "--precision", "fp16")
    assert Path("m.onnx").exists() == passes
    assert ("failed its check" in done.err) != passes


def halved_scores(model):
    sigmoid = [node for node in model.graph.node if node.op_type == "Sigmoid"][-1]
    half = onnx.numpy_helper.from_array(np.float32(0.5), "half")
    halving = onnx.helper.make_node("Mul", ["whole", half.name], list(sigmoid.output))
    sigmoid.output[0] = "whole"
    model.graph.initializer.append(half)
    model.graph.node.insert(list(model.graph.node).index(sigmoid) + 1, halving)


def test_the_check_catches_wrong_scores_that_are_all_tiny(cli, mini, monkeypatch):
    spoil(monkeypatch, halved_scores)
    images = torch.from_numpy(as_input(made_up_images(2, (64, 64))))
    assert all_anchors_of(load_checkpoint(mini).model(), images)[..., 4:].max() < 2e-3
    failed = cli("export", "--weights", mini, "--raw")
    assert failed.status == 1 and "its own best boxes and scores" in failed.err


def test_the_check_catches_wrong_box_voting(cli, learnt, monkeypatch):
    monkeypatch.setattr(selection, "MIN_VOTER_FRACTION", 0.9)
    failed = cli("export", "--weights", learnt.weights, "--out", "m.onnx")
    assert failed.status == 1 and "box voting" in failed.err


def onnx_files():
    return {path.name: path.read_bytes() for path in Path().glob("*.onnx")}


def test_another_kind_of_export_is_a_second_file(mini, few):
    first = detector.export(weights=mini).file.read_bytes()
    assert detector.export(weights=mini, precision="int8", data=few).file.name == "w-int8.onnx"
    assert detector.export(weights=mini, raw=True, tile=128).file.name == "w-raw-tile128.onnx"
    assert detector.export(weights=mini, raw=True, tile=128).file.name == "w-raw-tile128.onnx"
    assert len(onnx_files()) == 3 and onnx_files()["w.onnx"] == first
    assert detector.export(weights=mini).file.name == "w.onnx"
    detector.export(weights=mini, raw=True, out="w.onnx")
    assert len(onnx_files()) == 3 and onnx_files()["w.onnx"] != first


def test_a_second_export_names_only_the_new_file(cli, mini):
    detector.export(weights=mini)
    second = cli("export", "--weights", mini, "--raw")
    assert "w-raw.onnx" in second.out
    assert not re.search(r"\bw\.onnx", second.out + second.err)


def test_no_export_replaces_a_users_file(cli, mini):
    edited = onnx.load(detector.export(weights=mini).file)
    edited.doc_string = "checked by hand"
    onnx.save(edited, "w.onnx")
    Path("w-2.onnx").write_bytes(b"no model")
    before = onnx_files()
    for name in before:
        assert cli("export", "--weights", mini, "--out", name).refused(name, "overwritten")
    assert detector.export(weights=mini).file.name == "w-3.onnx"
    assert before.items() < onnx_files().items()


def test_a_released_file_is_replaced_and_a_copy_kept(mini):
    released = ROOT / "tests/stored/2/model.onnx"
    shutil.copy(released, "m.onnx")
    detector.export(weights=mini, out="m.onnx")
    assert Path("m.onnx.old").read_bytes() == released.read_bytes() != Path("m.onnx").read_bytes()


def test_only_images_that_the_weights_have_not_seen_are_scored(cli, mini, few):
    split, _ = open_split(few / "train")
    checkpoint = load_checkpoint(mini)

    def export_after_training_on(count):
        card = checkpoint.card.model_copy(update={"trained_on": remember("", split.images.take(np.arange(count)))})
        save_checkpoint(mini, replace(checkpoint, card=card))
        return cli("export", "--weights", mini, "--data", few / "train", "--json")

    done = export_after_training_on(9).json
    assert (done["images"], done["left_out"]) == (3, 9)
    unscored = export_after_training_on(12)
    assert unscored.json["ap_after"] is None and "not scored" in unscored.err


def test_max_det_follows_crowded_data_unless_a_flag_sets_it(mini, data):
    def crowd(coco):
        first = coco["annotations"][0]
        coco["annotations"] = [first | {"id": n + 1, "bbox": [n % 20 * 5, n // 20 * 5, 4, 4]} for n in range(400)]

    edit_json(data / "valid" / ANNOTATIONS, crowd)
    for flag, rows in ((None, 600), (300, 300)):
        file = detector.export(weights=mini, data=data, max_det=flag).file
        assert open_session(file).get_outputs()[0].shape == [1, rows, 6]


@pytest.fixture
def photo(learnt):
    """Not square, so that the letterbox matters."""
    cv2.imwrite("photo.png", cv2.resize(cv2.imread(str(learnt.data / "valid/0002.png"))[:131], (333, 273)))
    return "photo.png"


def test_ultralytics_client_gives_our_boxes(learnt, photo):
    from ultralytics import YOLO

    ours = detector.load(learnt.weights, rect=False).predict(photo, conf=0.25)[0].detections
    theirs = YOLO(learnt.onnx, task="detect").predict(photo, verbose=False)[0]
    assert ours and [found.name for found in ours] == [theirs.names[int(label)] for label in theirs.boxes.cls]
    np.testing.assert_allclose([found.box for found in ours], theirs.boxes.xyxy, atol=1.5)


def test_the_whole_file_keeps_its_scores_in_half_precision(learnt):
    onnx.save(rounded_to_half(onnx.load(learnt.onnx)), "half.onnx")
    files = learnt.onnx, "half.onnx"
    exact, half = (detector.validate(weights=file, data=learnt.data, rect=False).ap for file in files)
    assert exact > 0.3 and half == pytest.approx(exact, abs=0.003)


def test_the_example(learnt, photo):
    lines = [
        line.split("\t")
        for line in run([sys.executable, ROOT / "docs/example.py", learnt.onnx, photo]).stdout.splitlines()
    ]
    ours = detector.load(learnt.onnx, rect=False).predict(photo)[0].detections
    assert ours and [line[0] for line in lines] == [found.name for found in ours]
    np.testing.assert_allclose([list(map(float, line[2:])) for line in lines], [found.box for found in ours], atol=0.1)


PLUGIN = """
import torch, detector
from torch.nn.functional import adaptive_avg_pool2d as pool

@detector.register_attention("mine")
class Mine(detector.Attention):
    def __init__(self, site):
        super().__init__()

    def forward(self, x, source):
        return {}
"""


def export_plugin(cli, monkeypatch, formula, *options):
    monkeypatch.setitem(KINDS, "mine", type("Mine", (), {}))  # so that it is removed afterwards
    Path("plugin.py").write_text(PLUGIN.format(formula))
    load_plugins(["plugin.py"])
    weights = save(liven(network(MINI, {"p3": "mine"})), Path("w.safetensors"))
    return cli("export", "--weights", weights, "--raw", *options)


@pytest.mark.parametrize(
    ("formula", "options"), [("x if x.mean() > 0 else -x", []), ("x * pool(x, (2, 2))[..., :1, :1]", ["--dynamic"])]
)
def test_a_layer_that_cannot_be_exported_is_named_in_one_line(cli, monkeypatch, formula, options):
    failed = export_plugin(cli, monkeypatch, formula, *options)
    assert failed.status == 1 and len(failed.err.splitlines()) == 1
    assert "The attention 'mine' on 'p3' cannot be exported" in failed.err


def test_the_pools_of_stock_coordinate_attention_export_at_any_size(cli, monkeypatch):
    formula = "x * pool(x, (None, 1)).sigmoid() * pool(x, (1, None)).sigmoid()"
    assert export_plugin(cli, monkeypatch, formula, "--dynamic").status == 0


def test_the_file_is_lean_and_names_no_path(learnt):
    kinds = [node.op_type for node in onnx.load(learnt.onnx).graph.node]
    assert kinds.count("GlobalAveragePool") == 2 and not {"Shape", "ReduceMean", "Range"} & set(kinds)
    assert "Slice" not in kinds[: kinds.index("TopK")]
    assert str(ROOT).encode() not in learnt.onnx.read_bytes()


def test_mistakes(cli, learnt):
    export = ["export", "--weights", learnt.weights]
    assert cli(*export, "--precision", "int8").refused("--data")
    assert cli(*export, "--precision", "fp8").refused("'fp8'", "int8")
    assert cli(*export, "--out", learnt.weights).refused(".onnx")
    assert cli(*export, "--imgsz", 128, 100).refused("96 or 128")
    assert cli("val", "--weights", learnt.onnx, "--data", learnt.data, "--imgsz", 64).refused("--dynamic")


def test_a_static_file_skips_the_padding_and_gives_pytorchs_boxes(learnt, photo):
    wide = read_image(photo)[:180]
    wanted, found, padded = (
        detector.load(file, rect=rect).predict(wide, 0.1)[0]
        for file, rect in ((learnt.weights, None), (learnt.onnx, None), (learnt.onnx, False))
    )
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.02)
    assert len(found.boxes) and padded != found


def test_a_large_jpeg_is_decoded_smaller_and_boxes_stay_in_its_pixels(learnt, photo):
    cv2.imwrite("large.jpg", cv2.resize(cv2.imread(photo), (1333, 1093)))
    reduced, full = (detector.load(learnt.onnx, reduce_jpeg=own).predict("large.jpg", 0.5)[0] for own in (None, False))
    assert (reduced.width, reduced.height) == (1333, 1093) and reduced != full
    assert iou(full.boxes, reduced.boxes).max(1).min() > 0.85


def test_a_symmetric_uint8_file_follows_tensorrts_rules(few):
    """From its guide to explicit quantisation: signed values, zero points of 0, and a scale per output channel."""
    Path("relu.yaml").write_text(f"base: {MINI}\nactivation: relu")
    weights = save(liven(network("relu.yaml", {"p3": "se", "p5": "psa"})), Path("w.safetensors"))
    file = detector.export(weights=weights, precision="int8", symmetric=True, uint8=True, data=few).file
    graph = onnx.load(file).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pairs = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    for node in pairs:
        scale, zero = (constants[name] for name in node.input[1:])
        assert zero.dtype == np.int8 and not zero.any() and scale.dtype == np.float32 and (scale > 0).all()
        axis = [own.i for own in node.attribute if own.name == "axis"]
        assert scale.size == 1 or (node.input[0] in constants and axis == [0])
    assert len(pairs) > 30 and not any(node.domain or node.op_type.startswith("QLinear") for node in graph.node)
    assert output(file, made_up_images(1, (64, 64))).shape == (1, 300, 6)
