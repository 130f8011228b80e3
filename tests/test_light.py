"""The light install, by a process that can import only what light/pyproject.toml would install."""

import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import cv2

from detector.runtime.install import FULL_ONLY, SCORING_EXTRA
from tests.support import ROOT, write_video

SCRIPT = """
import contextlib, io, json, sys
absent, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(absent))
from detector.cli import main
results = []
for command in commands:
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()) as printed:
        results.append([main(command.split()), printed.getvalue(), errors.getvalue()])
print(json.dumps(results))
"""


def names(project):
    dependencies = tomllib.loads((ROOT / project).read_text())["tool"]["detector"]["dependencies"]
    return {re.match(r"[\w-]+", line)[0].removesuffix("-headless").lower() for line in dependencies}


def test_the_light_install_lacks_exactly_what_its_messages_know_of():
    left_out = names("pyproject.toml") - names("light/pyproject.toml")
    assert {name.replace("-", "_") for name in left_out} == FULL_ONLY | SCORING_EXTRA
    assert names("light/pyproject.toml") < names("pyproject.toml")
    assert all(map(metadata.version, left_out))


def test_it_predicts_and_scores_and_says_in_one_line_what_needs_more(learnt):
    photo = learnt.data / "valid/0001.png"
    write_video("clip.mkv", [cv2.imread(str(photo))[..., ::-1]] * 3)
    commands = [
        f"predict --weights {learnt.onnx} --source {photo} clip.mkv --json",
        f"val --weights {learnt.onnx} --json",
        f"predict --weights {learnt.weights} --source {photo}",
        f"train --data {learnt.data}",
        f"val --weights {learnt.onnx} --out scores",
        f"val --weights {learnt.onnx} --data {learnt.data}/train",
    ]
    given = json.dumps([sorted(FULL_ONLY | SCORING_EXTRA), commands])
    done = subprocess.run([sys.executable, "-c", SCRIPT, given], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    predicted, scored, *refused = json.loads(done.stdout)
    assert predicted[0] == 0, predicted
    assert all(json.loads(line)["detections"] for line in predicted[1].splitlines()), predicted
    assert json.loads(scored[1])["ap"] > 0.8
    assert json.loads(scored[1])["leak_share"] is None
    for status, _, errors in refused:
        assert status == 2, errors
        assert errors.count("\n") == 1
        assert "pip install" in errors, errors


def test_a_demo_names_the_full_install_where_no_configs_are_shipped(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("detector.runtime.files.CONFIGS", tmp_path / "absent")
    assert cli("train", "--data", "demo").refused("light install", "pip install .")
