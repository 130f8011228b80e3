"""A study that an earlier release stored still reports its results, which never meet new runs."""

import json
import shutil
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import pytest

import detector
from detector.stored.checkpoint import load_checkpoint
from detector.stored.migrations import study_folders
from detector.stored.migrations.studies import REPORT, RESULT, TIMINGS
from detector.stored.studies import StudyFolder, StudyState, read_result
from tests.support import ROOT, edit_json

SAMPLES = ROOT / "tests/ablation"
RELEASES = ["released", "released-2", "released-3"]


def contents():
    return {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}


@pytest.fixture(params=RELEASES)
def arguments(request):
    shutil.copytree(ROOT / "tests/stored/1", ".", dirs_exist_ok=True)
    shutil.copytree(SAMPLES / request.param, ".", dirs_exist_ok=True)
    # The samples score 0, as new runs would, so they get a score by which to tell them.
    for result in Path("out/runs").glob("*/*/result.json"):
        edit_json(result, lambda stored: stored.update(ap=0.625))
    return Path("arguments.txt").read_text().split()


def with_flags(arguments, *changes):
    both = [*arguments, *changes]
    return chain(*dict(zip(both[::2], both[1::2], strict=True)).items())


def test_the_same_command_reports_what_is_stored_and_writes_nothing(cli, arguments):
    edit_json(Path("out/report.json"), lambda stored: stored["variants"][1].update(mean_ap=0.625))
    before = contents()
    report = cli("ablate", *arguments, "--json").json
    assert report["variants"][1]["mean_ap"] == 0.625
    assert not report["variants"][1]["code_known"]
    assert report["format"] == REPORT.version
    assert "stored by an earlier release" in cli("ablate", *arguments).out
    assert contents() == before
    assert detector.load(Path("out", report["variants"][1]["runs"][0], "last.safetensors")).names


def test_another_command_trains_every_run_anew_and_keeps_the_rest(cli, arguments, no_extras):
    results = {content for file, content in contents().items() if not file.name.startswith(".")}
    done = cli("ablate", *with_flags(arguments, "--epochs", "1", "--seeds", "1"), "--json")
    assert "2 runs to train and 0 reused" in done.err
    assert results <= set(contents().values())
    assert all(row["mean_ap"] != 0.625 for row in done.json["variants"])
    assert [set(scores) for scores in done.json["earlier_runs"].values()] == [{0.625}] * 2
    assert done.json == json.loads(Path("out", done.json["renamed"].get("report.json", "report.json")).read_text())
    assert "62.5 mAP" in Path("out/report.md").read_text()


@pytest.mark.parametrize("change", ["seeds", "setting", "network", "data", "unfinished"])
def test_the_stored_report_answers_no_other_question(cli, arguments, monkeypatch, change):
    def stop(*_):
        raise detector.UserError("It would train.")

    monkeypatch.setattr("detector.ablation.run.open_study_data", stop)
    if change == "network":
        Path("study.yaml").write_text(Path("study.yaml").read_text().replace("down: null", "down: eca"))
    if change == "unfinished":
        Path("out/report.json").unlink()
    more = {"seeds": ["--seeds", "3"], "setting": ["--mosaic", "0"], "data": ["--data", "run"]}.get(change, [])
    assert cli("ablate", *with_flags(arguments, *more)).refused("It would train.")


@pytest.mark.parametrize("arguments", ["released-3"], indirect=True)
@pytest.mark.parametrize("weights", ["yolox_nano.pth", "yolox_s.pth"])
def test_a_stored_study_on_the_weights_that_its_model_names_is_recognised(cli, arguments, monkeypatch, weights):
    def stop(*_):
        raise detector.UserError("It would train.")

    architecture = load_checkpoint(next(Path("out/runs").glob("*/seed0/last.safetensors"))).architecture
    monkeypatch.setattr("detector.ablation.run.lineage", stop)
    monkeypatch.setattr("detector.ablation.plan.open_model", lambda _: SimpleNamespace(architecture=architecture))
    monkeypatch.setattr(study_folders, "load_checkpoint", lambda _: SimpleNamespace(architecture=architecture))
    Path("study.yaml").write_text("{model: pretrained, variants: {base: {}, no-se: {}}}")
    for record in Path("out/runs").glob("*/seed0/run.json"):
        edit_json(record, lambda stored: stored["settings"].update(weights=weights))
    assert ("stored by an earlier release" in cli("ablate", *arguments).out) == (weights == "yolox_nano.pth")


def test_results_are_upgraded_to_exactly_this():
    absent = dict.fromkeys(["precision_curve", "leak_share", "code"])
    details = dict.fromkeys(["precision", "recall", "per_class", "resampled"])
    for release, added in (("1", absent | details), ("2", absent)):
        file = ROOT / "tests/stored" / release / "study/result.json"
        stored = json.loads(file.read_text())
        assert stored.pop("format") == 1 and read_result(file) == stored | added
    assert RESULT.version == 2
    assert TIMINGS.upgrade({"format": 1, "key": [10.0, 0.5]}, "timings") == {}


def test_reports_are_upgraded_to_exactly_this():
    first, *later = (json.loads((SAMPLES / name / "out/report.json").read_text()) for name in RELEASES)
    first["variants"][0]["ap"] = [0.25, None, 0.5, 0.75]
    upgraded = REPORT.upgrade(first, "report.json")
    assert "earlier release" in upgraded.pop("notes")[0]
    added = {"metrics": {"ap": {"mean": 0.5, "sd": 0.25}}, "deployed_gflops": 0.000780032, "code_known": False}
    assert upgraded.pop("variants")[0] == first.pop("variants")[0] | added
    assert upgraded.pop("settings") == first.pop("settings") | {"teacher": None}
    added = {"effects": [], "interactions": [], "split": "val", "folds": 1, "validation_groups": 1, "earlier_seeds": []}
    assert upgraded | {"format": 1} == first | added

    for stored in later:
        upgraded = REPORT.upgrade(stored, "report.json")
        assert "earlier release" in upgraded.pop("notes")[0]
        variants = [variant | {"code_known": False} for variant in stored["variants"]]
        assert upgraded | {"format": stored["format"]} == stored | {"variants": variants}


def test_a_study_that_named_no_model_keeps_the_one_that_it_had():
    assert StudyFolder(SAMPLES / "released/out").read_state() == StudyState(default_model="default")
    assert StudyFolder(Path("new")).read_state().default_model is None


@pytest.mark.parametrize(("change", "words"), [({"format": 3}, "Upgrade"), ({"ap": "high"}, "is damaged. Remove it")])
def test_a_newer_or_damaged_result_is_refused(change, words):
    file = Path(shutil.copy(ROOT / "tests/stored/2/study/result.json", "."))
    edit_json(file, lambda stored: stored.update(change))
    with pytest.raises(detector.UserError, match=words):
        read_result(file)
