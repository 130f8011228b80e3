"""What goes wrong on real GPUs, through stand-ins for the calls that would meet it."""

import platform
from types import SimpleNamespace

import onnxruntime
import pytest
import torch

import detector
from detector.ablation import plan
from detector.config.settings import TrainSettings
from detector.inference.torch_engine import TorchEngine
from detector.runtime import cuda
from detector.runtime.hardware import choose_device
from detector.training import capacity, prepare, step
from detector.training.planning import constraints, default_rules
from detector.training.step import Step
from tests.support import MINI, QUICK, network, planned, study

# As PyTorch words them, in c10/cuda/CUDAFunctions.cpp and after CUDA's error 209.
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def failing_gpu(monkeypatch):
    def install(message):
        def run_kernel(number):
            raise RuntimeError(message)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
        monkeypatch.setattr(cuda, "run_kernel", run_kernel)

    cuda.gpu_problem.cache_clear()
    yield install
    cuda.gpu_problem.cache_clear()


@pytest.mark.parametrize(("message", "fix"), [(NO_KERNEL, "CUDA 12.6"), (OLD_DRIVER, "Update the driver")])
def test_a_gpu_that_cannot_run_is_named_with_its_fix(cli, few, failing_gpu, caplog, message, fix):
    failing_gpu(message)
    assert choose_device("auto").type == "cpu" and fix in caplog.text
    assert cli("train", "--data", few, "--device", 0).refused(fix)


def test_windows_is_told_why_it_has_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setenv("PATH", "")
    assert choose_device("auto").type == "cpu" and not caplog.text
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert choose_device("auto").type == "cpu" and "without CUDA, as PyPI's is on Windows" in caplog.text


@pytest.mark.parametrize("gives_nan", [False, True])
def test_float16_is_tried_and_given_up_where_it_gives_nan(few, monkeypatch, gives_nan):
    def as_on_a_gtx_16(layer, _, output):
        return (
            output * torch.nan
            if gives_nan and isinstance(layer, torch.nn.Conv2d) and output.dtype == torch.half
            else None
        )

    monkeypatch.setattr(constraints, "fast_dtype", lambda _: torch.float16)
    with torch.nn.modules.module.register_module_forward_hook(as_on_a_gtx_16):
        setup = prepare.prepare(TrainSettings(data=few, **QUICK | {"model": MINI}))
    assert setup.settings.amp == setup.record.settings["amp"] == (not gives_nan)


def test_onnx_runtime_loads_pips_cuda_libraries_first(learnt, monkeypatch):
    calls, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *call, providers: calls.append("open") or session(*call, providers[-1:])
    )
    detector.load(learnt.onnx)
    assert calls[:2] == ["preload", "open"]


def test_cudnn_tunes_its_kernels_in_training_alone(few, monkeypatch):
    tuning = set()
    for kind in (Step, TorchEngine):

        def noting(*arguments, kind=kind, call=kind.__call__):
            tuning.add((kind, torch.backends.cudnn.benchmark))
            return call(*arguments)

        monkeypatch.setattr(kind, "__call__", noting)
    detector.train(data=few, export=False, **QUICK | {"model": MINI, "val_every": 1})
    assert tuning == {(Step, True), (TorchEngine, False)}


def test_compile_takes_all_the_shapes_of_a_run(monkeypatch):
    compiled, compile_with = [], torch.compile
    monkeypatch.setattr(torch._dynamo.config, "recompile_limit", 8)
    monkeypatch.setattr(
        torch,
        "compile",
        lambda layer, **options: compile_with(layer, backend=lambda graph, _: compiled.append(1) or graph, **options),
    )
    layer = step._compiled(lambda x: x + 1)
    for side in range(2, 11):
        layer(torch.zeros(side))
    assert len(compiled) == 9


def with_memory(monkeypatch, *gibibytes):
    properties = [SimpleNamespace(total_memory=size * 2**30) for size in gibibytes]
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties[device.index])


def test_the_batch_leaves_room_for_the_logits_and_for_other_runs(monkeypatch):
    with_memory(monkeypatch, 24)
    gpu = torch.device("cuda", 0)
    few_classes, many_classes = (network("default", classes=classes) for classes in (3, 1200))
    assert capacity.logit_count(many_classes, 640) == 2 * 8400 * 1200
    batch = capacity.images_that_fit(many_classes, 640, True, gpu)
    assert batch * 18 / 64 < 24 / 2 and batch < capacity.images_that_fit(few_classes, 640, True, gpu)  # 64 take 18 GiB
    assert capacity.images_that_fit(many_classes, 640, True, gpu, runs=4) == batch // 4


def test_a_study_asks_the_tightest_gpu_and_all_variants_share_a_batch_that_fits(few, monkeypatch):
    with_memory(monkeypatch, 24, 16)
    assert plan._tightest_fit(["cuda:0", "cuda:1"], 3) == (torch.device("cuda", 1), 3)
    assert plan._tightest_fit(["cuda:0", "cuda:0", "cuda:1"], 1) == (torch.device("cuda", 0), 2)

    monkeypatch.setattr(plan, "_tightest_fit", lambda *_: (torch.device("meta"), 3))
    asked = set()

    def images_that_fit(model, imgsz, amp, device, runs):
        asked.add((device.type, runs))
        return 2 if model.architecture.spec.attention.get("p4") else 16

    monkeypatch.setattr(default_rules, "images_that_fit", images_that_fit)
    study(light={}, heavy={"attention": {"p4": "psa"}})
    variants = planned(data=few, model=MINI, imgsz=64, epochs=1)
    assert asked == {("meta", 3)} and [variant.setup.record.recipe.batch for variant in variants.values()] == [2, 2]
