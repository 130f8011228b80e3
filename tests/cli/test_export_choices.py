"""The thresholds and the input size that `export` chooses for a user, and `info` on the file."""

import itertools
import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.commands import export as command
from detector.deploy import budget, onnx_graph
from detector.deploy.tracing import Tracer
from detector.runtime import timing
from detector.runtime.timing import Timing
from tests.support import ROOT, run

_TRACER = Tracer()


@pytest.fixture
def export(cli, learnt, monkeypatch):
    """The network is traced once for all these tests, on a machine that takes 1 ms for every 32x32 px."""
    monkeypatch.setattr(command, "Tracer", lambda: _TRACER)
    monkeypatch.setattr(budget, "time_files", lambda _, size, *rest: [Timing(*[math.prod(size) / 1024] * 2)])
    return lambda *flags: cli("export", "--weights", learnt.weights, "--out", "m.onnx", *flags)


def test_given_thresholds_are_those_of_predict_and_of_a_plain_client(export, learnt):
    exported = export("--conf", 0.02, "square=1", "--json").json
    predictor = detector.load("m.onnx")
    assert (exported["conf"], exported["class_conf"]) == (0.02, {"square": 1})
    assert predictor.thresholds == {"circle": 0.02, "square": 1, "triangle": 0.02}

    everything = predictor.predict(learnt.data / "valid", conf=0.02)
    image = next(each.file for each in everything if {found.name for found in each.detections} == {*predictor.names})
    (kept,) = predictor.predict(image)
    lines = run([sys.executable, ROOT / "docs/example.py", "m.onnx", image]).stdout.splitlines()
    assert {found.name for found in kept.detections} == {"circle", "triangle"}
    assert {line.split("\t")[0] for line in lines} == {"circle", "triangle"}


def test_val_finds_the_recall_that_was_asked_for(export, learnt):
    exported = export("--data", learnt.data, "--recall", 0.6, "--conf", "square=0.99", "--json").json
    scores = detector.validate(weights="m.onnx", data=learnt.data, rect=False, reduce_jpeg=False)
    assert [row["reached"] for row in exported["per_class"]] == [True, None, True]
    assert [row["recall"] for row in exported["per_class"]] == [row.recall for row in scores.per_class]
    assert [0.6 <= row.recall < 0.85 for row in scores.per_class] == [True, False, True]


def test_classes_that_are_scored_as_one_get_one_threshold(export, learnt):
    result = export("--data", learnt.data, "--rename", "square=circle", "--min-precision", 0.8)
    thresholds = detector.load("m.onnx").thresholds
    assert thresholds["square"] == thresholds["circle"] != thresholds["triangle"]
    assert re.search(r"triangle +\d+ +0\.\d+ +[\d.]+ +[\d.]+ +met", result.out)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--conf 50", "from 0 to 1"),
        ("--conf nan", "from 0 to 1"),
        ("--conf circle", "NAME=SCORE"),
        ("--conf 0.1 0.2", "two thresholds"),
        ("--conf cirle=0.5", "Did you mean 'circle'"),
        ("--recall 90 --data d", "'recall'"),
        ("--recall 0.9", "Add --data"),
        ("--min-precision 0.9 --conf 0.5 --data d", "leaves --min-precision none"),
        ("--budget 15", "such as 15ms"),
        ("--budget 15ms --imgsz 64", "Leave one out"),
        ("--budget 1ms", "The least here is 4.2ms, at 64x64 px"),
        ("--raw --layout split", "--raw is a layout too"),
    ],
)
def test_what_cannot_be_done_is_refused_and_writes_nothing(export, flags, said):
    assert export(*flags.split()).refused(said)
    assert not Path("m.onnx").exists()


def test_no_goal_is_fitted_on_training_images(export, learnt):
    assert export("--data", learnt.data / "train", "--recall", 0.9).refused("trained on")


def test_a_budget_writes_the_best_size_that_fits(export, learnt, monkeypatch):
    export("--budget", "20ms")
    monkeypatch.setattr(onnx_graph, "trace_body", None)  # other sizes need no trace
    exported = export("--budget", "13ms", "--data", learnt.data, "--json").json
    sizes = exported["sizes"]
    best = max((size for size in sizes if size["fits"]), key=lambda size: size["ap"])
    assert [size["fits"] for size in sizes] == [1.05 * math.prod(size["imgsz"]) <= 13 * 1024 for size in sizes]
    assert sizes[0]["imgsz"] == [128, 128]
    assert 2 < len(sizes) <= 5
    assert list(detector.load("m.onnx").imgsz) == best["imgsz"]
    assert (exported["ap_after"], exported["latency_ms"]) == (best["ap"], best["latency_ms"])


def test_a_budget_without_data_takes_the_largest_size_up_to_the_weights_own(export):
    assert export("--budget", "1000ms", "--json").json["imgsz"] == [128, 128]
    assert re.search(r"128x128 +16.0 +- +too slow\n96x96 +9.0 +- +chosen", export("--budget", "16ms").out)


def test_the_search_for_a_size_finds_the_largest_that_fits(monkeypatch):
    random = np.random.default_rng(0)
    shapes = [(side, side) for side in range(640, 32, -32)]
    for _ in range(200):
        fixed, exponent, allowed = random.uniform(0, 20), random.uniform(1, 3), random.uniform(1, 100)
        ms = {shape: fixed + 60 * (shape[0] / 640) ** exponent for shape in shapes}
        monkeypatch.setattr(budget, "time_files", lambda _, size, *rest, ms=ms: [Timing(ms[size], ms[size])])
        fitting = budget.SizeTimer(f"{allowed}ms", lambda _: b"").fitting(shapes)
        assert fitting == [shape for shape in shapes if 1.05 * ms[shape] <= allowed]


@pytest.mark.parametrize(("threads", "ms"), [(None, 10), (2, 10), (64, 40)])
def test_one_thread_stands_in_for_several_that_a_busy_machine_slows(monkeypatch, threads, ms):
    monkeypatch.setattr(budget, "usable_cores", lambda: 2)
    monkeypatch.setattr(budget, "time_files", lambda *call: [Timing(10, 10) if call[3] == 1 else Timing(40, 40)])
    assert budget.SizeTimer("15ms", lambda _: b"", threads).timing((64, 64)).ms == ms


@pytest.mark.parametrize(("seconds_a_call", "calls"), [(0.001, 103), (1 / 16, 17), (5, 8)])
def test_slow_calls_get_fewer_rounds(monkeypatch, seconds_a_call, calls):
    made = []
    monkeypatch.setattr(timing, "perf_counter", lambda: len(made) * seconds_a_call)
    (measured,) = timing.time_in_turn([lambda: made.append(1)], rounds=100, seconds=1)
    assert len(made) == calls
    assert measured.ms == pytest.approx(1000 * seconds_a_call)


@pytest.mark.parametrize(("tick", "ms"), [(1e-6, 2), (0.0156, 7)])
def test_one_thread_is_timed_by_its_cpu_time_unless_that_clock_is_coarse(monkeypatch, tick, ms):
    made = []
    readings = itertools.count()
    monkeypatch.setattr(timing, "_has_fine_thread_clock", timing._has_fine_thread_clock.__wrapped__)
    monkeypatch.setattr(timing, "perf_counter", lambda: 0.007 * len(made))
    monkeypatch.setattr(timing, "thread_time", lambda: (0.002 * len(made) + 2e-6 * next(readings)) // tick * tick)
    (measured,) = timing.time_in_turn([lambda: made.append(1)], rounds=10, is_one_thread=True)
    assert measured.ms == pytest.approx(ms, abs=0.01)


def test_info_describes_a_file_without_torch(learnt):
    program = "import sys; from detector.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    summary = json.loads(run([sys.executable, "-c", program, "info", "--weights", learnt.onnx, "--json"]).stdout)
    network = detector.info(weights=learnt.weights, latency=False)
    assert summary["inputs"] == {"images": "float32 [1, 3, 128, 128]"}
    assert summary["thresholds"] == detector.load(learnt.onnx).thresholds
    assert summary["parameters"] == pytest.approx(network.deployed_parameters, rel=0.02)
    assert summary["latency_ms"] > 0


def test_info_refuses_what_a_file_cannot_do(cli, learnt):
    Path("cut.onnx").write_bytes(learnt.onnx.read_bytes()[:1000])
    assert cli("info", "--weights", "cut.onnx").refused("cut off")
    assert cli("info", "--weights", "absent.onnx").refused("absent.onnx")
    assert cli("info", "--weights", learnt.onnx, "--imgsz", 64).refused("only 128x128")
    assert cli("info", "--model", learnt.onnx, "--attention", "p3=se").refused("cannot be changed")
    assert "Latency" not in cli("info", "--model", learnt.onnx, "--latency", "false").out
