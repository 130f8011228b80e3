"""An install keeps the user's OpenCV, a faulty OpenCV is one line, and no library reports home."""

import os
import runpy
import sys
from pathlib import Path

import onnxruntime
import pytest

import detector
from detector.runtime.install import reporting_light_install
from tests.inference.helpers import ONNX
from tests.support import ROOT, run

SETUP = runpy.run_path(str(ROOT / "setup.py"))
LIGHT = "opencv-python-headless>=4.10,<4.12"


@pytest.mark.parametrize(
    ("declared", "installed", "required"),
    [
        (LIGHT, {}, [LIGHT]),
        (LIGHT, {"cv2": ["opencv-python"]}, ["opencv-python>=4.10"]),
        (LIGHT, {"cv2": ["opencv-python-headless"]}, ["opencv-python-headless>=4.10"]),
        (LIGHT, {"cv2": []}, []),
        ("opencv-python>=4.10", {"cv2": ["opencv-contrib-python"]}, ["opencv-contrib-python>=4.10"]),
        ("onnxruntime>=1.22", {"onnxruntime": ["onnxruntime-gpu"]}, ["onnxruntime-gpu>=1.22"]),
        ("numpy>=2", {"cv2": ["opencv-python"]}, ["numpy>=2"]),
    ],
)
def test_the_installed_build_is_the_one_required(declared, installed, required):
    assert SETUP["adapt"](declared, installed) == required


def test_the_environment_is_seen_through_pips_isolation(monkeypatch):
    Path("sitecustomize.py").write_text("import sys\nsys.path[:] = [p for p in sys.path if 'site-packages' not in p]")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    assert SETUP["installed_providers"]()["cv2"][0].startswith("opencv-")


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (ModuleNotFoundError("No module named 'cv2'", name="cv2"), "pip install opencv-python-headless"),
        (ImportError("libGL.so.1: cannot open shared object file: No such file", name="cv2"), "libGL.so.1.*libgl1"),
    ],
)
def test_a_missing_opencv_or_system_library_names_the_fix(error, fix):
    with pytest.raises(detector.UserError, match=fix), reporting_light_install():
        raise error


def test_any_other_failed_import_keeps_its_traceback():
    with pytest.raises(ImportError), reporting_light_install():
        raise ImportError("undefined symbol", name="torch")


def test_onnx_runtime_makes_no_device_id(monkeypatch):
    """With telemetry on, it writes one to the cache as it is imported."""
    for name in ("ORT_DISABLE_TELEMETRY", "CI"):
        monkeypatch.delenv(name, raising=False)
    run([sys.executable, "-c", f"import detector; detector.load({str(ONNX)!r})"])
    assert not list(Path().rglob("*onnxruntime*"))


def test_the_users_own_choice_of_telemetry_wins(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    script = "import detector, os; print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    assert run([sys.executable, "-c", script]).stdout == "0 true\n"


@pytest.mark.parametrize(("value", "calls"), [("1", 1), ("0", 0)])
def test_events_are_stopped_where_onnx_runtime_was_imported_first(monkeypatch, value, calls):
    stopped = []
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", value)
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: stopped.append(True))
    detector.load(ONNX)
    assert len(stopped) == calls


@pytest.mark.parametrize("script", ["docs/example.py", "docs/stream_onnx.py", "benchmarks/plain_client.py"])
def test_a_script_without_the_package_turns_telemetry_off_first(script):
    before_import = (ROOT / script).read_text().partition("import onnxruntime")[0]
    assert 'os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")' in before_import
