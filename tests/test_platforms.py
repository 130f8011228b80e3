"""What Windows, macOS and GPUs would do, through stand-ins for the calls that differ there."""

import platform
import shutil
from pathlib import Path

import onnxruntime
import pytest
import torch

import detector
from detector.runtime.hardware import memory_format
from detector.training import distributed
from detector.training.step import Step
from tests.support import QUICK, ROOT, flags
from tests.training.test_runs import rows


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="mapped files are listed only on Linux")
def test_a_resume_replaces_no_mapped_file(monkeypatch):
    replace = Path.replace

    def as_on_windows(source, target):
        if str(Path(target).absolute()) in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "Access is denied", str(target))
        return replace(source, target)

    shutil.copytree(ROOT / "tests/stored/1", ".", dirs_exist_ok=True)
    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert detector.train(out="run", resume=True).epochs == 12


@pytest.mark.parametrize(
    ("system", "device", "version", "channels_last"),
    [
        ("Linux", "cuda", "2.11.0", True),
        ("Windows", "cuda", "2.14.0", False),
        ("Windows", "cpu", "2.14.0", True),
        ("Darwin", "mps", "2.9.1", False),
        ("Darwin", "mps", "2.13.1", False),
        ("Darwin", "mps", "2.14.0", True),
    ],
)
def test_the_layout_follows_the_platform(monkeypatch, system, device, version, channels_last):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert (memory_format(torch.device(device), True) == torch.channels_last) == channels_last
    assert (memory_format(torch.device(device), True, not channels_last) == torch.channels_last) != channels_last


def test_without_channels_last_no_batchnorm_sees_it_and_the_losses_agree(few):
    layouts = set()

    def note(layer, inputs):
        if isinstance(layer, torch.nn.BatchNorm2d) and inputs[0].shape[2] > 1:
            layouts.add(inputs[0].is_contiguous())

    settings = QUICK | {"data": few, "epochs": 1, "amp": False, "lr": 1e-4, "attention": ["p3=window", "p4=cbam"]}
    usual = rows(detector.train(**settings).out)
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        planar = rows(detector.train(channels_last=False, **settings).out)
    assert layouts == {True} and planar[0] == pytest.approx(usual[0], rel=0.02)


def test_a_torch_without_cuda_is_named(cli, few, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert cli("train", "--data", few, "--device", 99).refused("without CUDA", "PyPI", "pytorch.org")


def test_a_provider_that_fails_to_start_is_noticed(learnt, monkeypatch, caplog):
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *call, providers: session(*call, providers=providers[-1:])
    )
    with pytest.raises(detector.UserError, match="could not start CUDA"):
        detector.load(learnt.onnx, device=0)
    detector.load(learnt.onnx)
    assert "runs on the CPU" in caplog.text


def test_torchrun_without_nccl_and_with_one_gpu_named(monkeypatch):
    started = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(
        distributed.dist, "init_process_group", lambda backend, timeout: started.append((backend, timeout))
    )
    for name, answer in {"is_nccl_available": False, "get_rank": 0, "destroy_process_group": None}.items():
        monkeypatch.setattr(distributed.dist, name, lambda answer=answer: answer)
    with distributed.join_world(torch.device("cuda", 0)):
        assert started[0][0] == "gloo" and started[0][1].total_seconds() > 3600
    with pytest.raises(detector.UserError, match="on one GPU"), distributed.join_world(torch.device("cuda", 0), 0):
        pass


@pytest.mark.parametrize("again", [[], ["--resume"]])
def test_a_lower_batch_is_taken_after_running_out_of_memory(cli, few, monkeypatch, again):
    with monkeypatch.context() as patch:
        patch.setattr(Step, "__call__", lambda *_: torch.empty(2**50))
        assert cli("train", *flags(data=few, out="run", **QUICK)).status == 1
    assert cli("train", *flags(data=few, out="run", **QUICK | {"batch": 2, "epochs": 1}), *again).status == 0
    assert "batch: 2" in Path("run/config.yaml").read_text()
