import csv
import json
import subprocess
from pathlib import Path

import pytest

import detector
from detector.ablation.study import check_variant, read_study
from detector.config.settings import AblateSettings
from detector.data.dataset import open_for_training
from detector.model.attention import KINDS
from tests.support import ANNOTATIONS, command, edit_json, flags

PLUGIN = """
import torch
import detector

@detector.register_attention("mine")
class Mine(detector.Attention):
    def __init__(self, site, *, fails: bool = False):
        super().__init__()
        self.gain, self.fails = torch.nn.Parameter(torch.ones(site.channels)), fails

    def forward(self, x, source):
        if self.fails and self.training:
            raise ValueError("broken <i>layer</i>")
        return x * self.gain.view(1, -1, 1, 1)
"""


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    KINDS.pop("mine", None)


def study(**variants):
    Path("study.yaml").write_text(json.dumps({"variants": variants}))
    return "study.yaml"


@pytest.fixture
def settings(learnt, data):
    return {"data": data, "weights": learnt.weights, "epochs": 2, "batch": 4, "seeds": 2, "device": "cpu", "out": "out"}


def test_pairing_text_and_reuse(cli, settings):
    variants = {"base": {}, "<b>x</b>": {}, "=1+1": {"attention": {"p3": None}}}
    base, copy, other = cli("ablate", *flags(study=study(**variants), **settings), "--json").json["variants"]
    assert base["ap"] == copy["ap"] != other["ap"] and base["ap"][0] != base["ap"][1]
    assert (base["verdict"], copy["delta"], copy["interval"], copy["verdict"]) == ("baseline", 0, [0, 0], "unclear")
    assert base["runs"] != copy["runs"] and other["parameters"] < base["parameters"] and other["latency_ms"] > 0
    assert json.loads(Path("out/report.json").read_text())["variants"] == [base, copy, other]
    for name in ("report.html", "report.md"):
        text = Path("out", name).read_text()
        assert (
            "&lt;b&gt;x&lt;/b&gt;" in text and "<b>" not in text and "not the choice of the 5 validation images" in text
        )
    with open("out/report.csv", encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["base", "<b>x</b>", "'=1+1"]

    def planned(**changes):
        done = cli("ablate", *flags(study="study.yaml", **settings | changes))
        return done.err.split(" reused")[0].splitlines()[-1]

    assert planned(seeds=3, workers=0) == "3 runs to train and 6"
    study(base={}, new={"attention": {"p4": None}})
    assert planned(seeds=1) == "1 runs to train and 1"
    assert [row["verdict"] for row in json.loads(Path("out/report.json").read_text())["variants"]] == ["baseline", None]
    assert planned(seeds=1, flip=0.1) == "2 runs to train and 0"
    edit_json(settings["data"] / "train" / ANNOTATIONS, lambda coco: coco["annotations"].pop())
    assert planned(seeds=1) == "2 runs to train and 0"


def test_a_killed_study_ends_like_an_unbroken_one_and_like_one_run_side_by_side(settings):
    settings |= {"study": study(base={}, other={"attention": {"out3": "eca"}}), "epochs": 3}
    with subprocess.Popen(command("ablate", *flags(**settings)), stderr=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("Run 2 of 4") for line in child.stderr)
        assert any(line.startswith("Epoch 2/") for line in child.stderr)
        child.kill()
    resumed, unbroken = detector.ablate(**settings), detector.ablate(**settings | {"out": "other", "device": "cpu,cpu"})
    assert not unbroken.failures
    assert [(row.ap, row.interval) for row in resumed.variants] == [(row.ap, row.interval) for row in unbroken.variants]


def test_a_plugin_and_a_failed_run(cli, settings):
    Path("mine.py").write_text(PLUGIN)
    study(base={}, broken={"attention": {"p2": {"type": "mine", "fails": True}}}, mine={"attention": {"p2": "mine"}})
    done = cli("ablate", *flags(study="study.yaml", plugin="mine.py", **settings | {"seeds": 1}), "--json")
    report = json.loads(done.out)
    assert done.status == 1 and [(f["variant"], f["seed"]) for f in report["failures"]] == [("broken", 0)]
    assert [row["ap"][0] is None for row in report["variants"]] == [False, True, False]
    assert "broken &lt;i&gt;layer" in Path("out/report.html").read_text()
    del KINDS["mine"]
    weights = Path("out", report["variants"][2]["runs"][0], "last.safetensors")
    assert cli("info", "--weights", weights).refused("'mine'", "--plugin")
    assert cli("info", "--weights", weights, "--plugin", "mine.py").status == 0


def test_every_variant_is_checked_before_any_trains(cli, settings):
    study(base={}, last={"attention": {"p5": {"type": "psa", "heads": 5}}})
    assert cli("ablate", *flags(study="study.yaml", **settings)).refused("variant 'last'", "5 heads")
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["placement", "resolution", "kinds"])
def test_shipped_studies_build_and_differ(few, name):
    settings, dataset = AblateSettings(study=name, data=few, out="out"), open_for_training(few)
    variants = read_study(name)
    built = {check_variant(*item, settings, dataset).record.architecture.model_dump_json() for item in variants.items()}
    assert len(built) == len(variants) >= 3
