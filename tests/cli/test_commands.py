import inspect
import os
import shutil
import sys
from pathlib import Path

import pytest

import detector
from detector.cli.arguments import parse_arguments
from tests.support import ANNOTATIONS, QUICK, ROOT, command, edit_json, flags, run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("trian", ["Did you mean 'train'"]),
        ("train", ["--data is required"]),
        ("train --data DATA --epoch 3", ["Did you mean '--epochs'"]),
        ("train --data DATA epochs=3", ["--epochs 3"]),
        ("predict --weights w.onnx --source DATA conf=0.3", ["--conf 0.3"]),
        ("train --data DATA --epochs many", ["'epochs'", "integer"]),
        ("train --data DATA --epochs 0", ["'epochs'", "greater than 0"]),
        ("train --data DATA --lr nan", ["'lr'", "finite"]),
        ("train --data DATA --imgsz 300", ["288 or 320"]),
        ("train --data DATA --imgsz 32", ["Use 64"]),
        ("train --data DATA --model defualt", ["Did you mean 'default'"]),
        ("train --data DATA --model nowhere.yaml", ["nowhere.yaml", "does not exist"]),
        ("train --data DATA --scale xl", ["unknown scale"]),
        ("train --data DATA --attention p3", ["NODE=TYPE"]),
        ("train --data DATA --device tpu", ["Did you mean 'cpu'"]),
        ("train --data DATA --device 99", ["CUDA"]),
        ("train --data DATA --patience 2 --val-every 0", ["--patience"]),
        ("train --data DATA --resume", ["--out"]),
        ("train --data DATA --plugin nowhere.py", ["does not exist"]),
        ("train --data nowhere", ["nowhere", "does not exist"]),
        ("val --data DATA", ["--weights", "--predictions"]),
        ("val --data DATA --predictions DATA --split tarin", ["Did you mean 'train'"]),
        ("predict --weights w.onnx", ["--source is required"]),
        ("predict --weights w.onnx --source DATA", ["w.onnx", "does not exist"]),
        ("predict --weights w.onnx --source DATA --max-det 100000", ["limit of 10,000"]),
        ("ablate --study context --data DATA --out o --seeds 100000000", ["'seeds'", "1000"]),
        ("train --data DATA --tile 8", ["'tile'", "at least 32"]),
        ("train --data DATA --pixel-range 900 100", ["'pixel_range'", "black"]),
        ("info --imgsz 64 64 64", ["a height and a width"]),
        ("ablate --study placment --data DATA --out o", ["Did you mean 'placement'"]),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, few, arguments, words):
    assert cli(*(few if part == "DATA" else part for part in arguments.split())).refused(*words)
    assert {path.name for path in Path().iterdir()} <= {".cache"}  # libraries write there as they are imported


def test_a_source_may_be_named_like_a_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("week=2").mkdir()
    _, given, _ = parse_arguments(["check", "--data", "week1", "week=2/labels"])
    assert given["data"] == ["week1", "week=2/labels"]


def test_flags_win_over_a_config_file(cli, few):
    Path("c.yaml").write_text("lr: 1e-3\nprogressive: off\nepochs: 7\nval-every: 0")
    assert cli("train", "--config", "c.yaml", *flags(data=few, **QUICK), "--json").json["epochs"] == 2
    assert {"lr: 0.001", "progressive: false"} <= set(Path("runs/train/config.yaml").read_text().splitlines())
    Path("c.yaml").write_text("epoch: 7")
    assert cli("train", "--config", "c.yaml").refused("c.yaml", "Did you mean 'epochs'")


def test_the_python_api_takes_the_flags_names():
    assert {"data", "val_every", "attention"} <= set(inspect.signature(detector.train).parameters)
    with pytest.raises(detector.UserError, match="Did you mean 'epochs'"):
        detector.train(data="demo", epoch=1)


def test_light_commands_never_import_torch(learnt):
    script = """import sys
from detector.cli import main
weights, data = sys.argv[1:]
assert main(["check", "--data", data]) == main(["predict", "--weights", weights, "--source", data + "/valid"]) == 0
try:
    main(["train", "--help-all"])
except SystemExit:
    print("torch" in sys.modules)"""
    printed = run([sys.executable, "-c", script, learnt.onnx, learnt.data]).stdout
    assert "--val-every" in printed
    assert printed.endswith("False\n")


def test_a_wheel_trains_on_the_demo_with_its_own_configs(monkeypatch):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, "source", ignore=ignored)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    run([*pip, "--target", "site", f"./{source}"])
    shutil.rmtree(source)
    modules = {path.relative_to(ROOT) for path in ROOT.glob("detector/**/*.*") if path.suffix != ".pyc"}
    assert all(Path("site", path).exists() for path in modules)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    assert "site" in run([sys.executable, "-c", "from detector.runtime.files import CONFIGS; print(CONFIGS)"]).stdout
    run(["site/bin/detector", "train", *flags(data="demo", epochs=1, imgsz=64, batch=64, val_every=0)])
    assert Path("runs/train/last.safetensors").exists()


def test_a_name_neither_steers_the_terminal_nor_breaks_a_narrow_encoding(data):
    edit_json(data / "valid" / ANNOTATIONS, lambda coco: coco["categories"][0].update(name="\x1b[2J猫"))
    done = run(command("check", "--data", data, "--labels-only"), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"\x1b[2J\u732b" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
