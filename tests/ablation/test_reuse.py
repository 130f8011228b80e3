"""A run is reused exactly while all that decides its result is the same."""

import json
import shutil
from pathlib import Path

import pytest

import detector
from detector.ablation import code_keys
from tests.support import ANNOTATIONS, ROOT, TINY, edit_json, planned, study

PLUGIN = """
import detector
from beside import GAIN

OFFSET = 0

@detector.register_attention("mine")
class Mine(detector.Attention):
    def __init__(self, site):
        super().__init__()

    def forward(self, x, source):
        return GAIN * x + OFFSET

def unused():
    return 1
"""


@pytest.fixture
def retrained(data, monkeypatch):
    """Applies an edit, and gives the variants whose runs it outdates."""
    monkeypatch.setattr(code_keys, "PACKAGE", shutil.copytree(ROOT / "detector", Path("copy").absolute()))
    Path("plugin.py").write_text(PLUGIN)
    Path("beside.py").write_text("GAIN = 1")
    study(base={}, window={"attention": {"p4": "window"}}, mine={"attention": {"p2": "mine"}})

    def folders(**settings):
        variants = planned(data=data, model=TINY, plugin="plugin.py", **settings)
        return {name: own.jobs[0].folder.path for name, own in variants.items()}

    known = folders()

    def call(file=None, old="", new="", **settings):
        if file:
            assert old in Path(file).read_text()
            Path(file).write_text(Path(file).read_text().replace(old, new, 1))
        now = folders(**settings)
        changed = [name for name in now if now[name] != known[name]]
        known.update({} if settings else now)
        return changed

    return call


def test_only_the_code_that_a_run_uses_counts(retrained):
    everything = ["base", "window", "mine"]
    assert retrained("plugin.py", "import detector", '"""Words."""\nimport detector  # more words') == []
    assert retrained("plugin.py", "return 1", "return 2") == []
    assert retrained("plugin.py", "OFFSET = 0", "OFFSET = 1") == ["mine"]
    assert retrained("beside.py", "1", "2") == ["mine"]
    assert retrained("plugin.py", "OFFSET = 1", "OFFSET = 1\ndetector.patched = False") == everything
    assert retrained("copy/model/attention/window.py", "<= self.reach", "< self.reach") == ["window"]
    assert retrained("copy/loss/criterion.py", '"""The losses', '"""All the losses') == []
    assert retrained("copy/loss/criterion.py", "clamp(min=1)", "clamp(min=2)") == everything
    assert retrained("copy/deploy/int8.py", "-7.0", "-6.0") == []


def test_settings_and_data_count_unless_they_only_set_the_pace(retrained, data):
    assert retrained(workers=2, cache=0, seeds=3) == [] and len(retrained(flip=0.1)) == 3
    edit_json(data / "train" / ANNOTATIONS, lambda coco: coco["annotations"].pop())
    assert len(retrained()) == 3


def test_a_released_study_keeps_its_runs(cli, no_extras):
    shutil.copytree(ROOT / "tests/stored/1", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/ablation/released", ".", dirs_exist_ok=True)
    results = [json.loads(path.read_text())["ap"] for path in sorted(Path("out/runs").glob("*/seed0/result.json"))]
    done = cli("ablate", *Path("arguments.txt").read_text().split(), "--json")
    assert "0 runs to train and 2 reused" in done.err and [row["ap"][0] for row in done.json["variants"]] == results
    assert not done.json["variants"][0]["code_known"] and "code is unknown" in Path("out/report.md").read_text()
    assert detector.load(Path("out", done.json["variants"][1]["runs"][0], "last.safetensors")).names
