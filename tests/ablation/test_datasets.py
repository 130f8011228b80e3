"""A study across data sets, from its file to its report."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.ablation import duration, jobs
from detector.ablation.datasets import settings_by_set
from detector.ablation.plots import plot_intervals
from detector.ablation.study import read_study
from detector.ablation.wording import findings
from detector.ablation.worker import work
from detector.config.settings import AblateSettings
from detector.data.demo import generate
from tests.support import MINI, flags

VARIANTS = {"base": {}, "still": {"settings": {"mosaic": 0}}}
QUICK = {"model": MINI, "imgsz": 64, "epochs": 1, "batch": 6, "seeds": 2, "device": "cpu", "out": "out"}
ODD = "=../../<b>&_"


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """The number of validation images tells them apart."""
    folder = tmp_path_factory.mktemp("sets")
    for images in (3, 4):
        generate(folder / str(images), {"train": 6, "valid": images}, seed=images)
    return {"a": str(folder / "3"), "b": str(folder / "4")}


@pytest.fixture
def made_up(monkeypatch, no_extras):
    """Nothing trains. `still` gains 10 mAP on `a` and loses 2 on `b`. Lists the runs that are scored."""
    scored = []

    def score(job, data):
        images = len(data.scored(job.fold)[0])
        scored.append((images, job.variant, job.seed))
        gain = {3: 0.1, 4: -0.02}[images] + 0.001 * job.seed
        ap = images / 10 + gain * ("still" in job.variant)
        figures = dict.fromkeys(["ap", "ap50", "ap75", "ap_small", "ap_medium", "precision", "recall"], ap)
        resampled = {"ap": [ap] * 200, "ap50": [ap] * 200}
        rest = {"ap_large": -1, "per_class": {}, "precision_curve": [], "leak_share": 0, "code": job.code}
        return figures | rest | {"resampled": resampled}

    monkeypatch.setattr(jobs, "train", lambda *_, **__: None)
    monkeypatch.setattr(jobs, "_score", score)
    monkeypatch.setattr(duration, "seconds_when_shared", lambda *_: 600)
    return scored


def write_study(datasets, **design):
    Path("study.yaml").write_text(json.dumps({"datasets": datasets, **(design or {"variants": VARIANTS})}))
    return "study.yaml"


def read_csv(name):
    with open(name, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_each_set_and_their_mean_reach_every_file(cli, sets, made_up):
    done = cli("ablate", *flags(study=write_study({ODD: sets["a"], "b": sets["b"]}), **QUICK))
    report = json.loads(Path("out/report.json").read_text())
    assert "8 runs to train and 0 reused: about 1 h 20 min" in done.err
    assert [own["variants"][1]["delta"] for own in report["datasets"].values()] == pytest.approx([0.1005, -0.0195])
    assert report["variants"][1]["delta"] == pytest.approx(0.0405)
    assert report["variants"][0]["ap"] == pytest.approx([0.35, 0.35])
    assert report["variants"][0]["ap_large"] is None
    assert report["disagreements"] == [{"name": "still", "higher_on": ODD, "lower_on": "b"}]
    assert f"The sets disagree on still: its effect is higher on {ODD} (+10." in done.out
    for own in (report, *report["datasets"].values()):
        assert Path(own["out"]).resolve().is_relative_to(Path("out").resolve())
        assert all(Path(own["out"], run, "result.json").exists() for run in own["variants"][1]["runs"])

    texts = {name: Path("out", name).read_text() for name in ("report.html", "report.md", "report.tex")}
    for text in (done.out, *texts.values()):
        assert "mean of 2 sets" in text
        assert "+4.05" in text
        assert "-1.95" in text
    assert not any("<b>" in text for text in texts.values())
    rows = read_csv("out/datasets.csv")[1::2]
    assert [row["dataset"] for row in rows] == [f"'{ODD}", "b", ""]
    assert [float(row["delta"]) for row in rows] == pytest.approx([0.1005, -0.0195, 0.0405])


def test_reliance_reaches_each_sets_report_and_their_mean(sets, made_up, monkeypatch):
    def measure(weights, settings, split, classes):
        return [detector.Reliance("p5/psa", ap_lost=len(split) / 100, latency_ms=len(split))]

    monkeypatch.setattr("detector.ablation.report.measure_reliance", measure)
    report = detector.ablate(study=write_study(sets), **QUICK)
    assert [own.variants[0].reliance[0].ap_lost for own in report.datasets.values()] == [0.03, 0.04]
    text = Path("out/report.md").read_text()
    assert "| still | p5/psa | 3.5 | 3.50 |" in text
    assert "Only a study" in text


def test_a_factorial_study_and_its_forest_plot(sets, made_up):
    factors = {"still": VARIANTS["still"], "grey": {"settings": {"hue": 0}}}
    report = detector.ablate(study={"datasets": sets, "factors": factors}, **QUICK)
    assert [effect.delta for effect in report.effects] == pytest.approx([0.0405, 0])
    assert [found.name for found in report.disagreements] == ["still"]
    assert [row["dataset"] for row in read_csv("out/datasets.csv")] == ["a", "a", "b", "b", "", ""]
    (axes,) = plot_intervals(report).axes
    points = [line.get_xdata()[0] for line in axes.lines if line.get_marker() in ("o", "D")]
    assert [label.get_text() for label in axes.get_yticklabels()][:4] == ["still", "a", "b", "mean of 2 sets"]
    assert points == pytest.approx([10.05, -1.95, 4.05, 0, 0, 0])


def test_only_what_is_missing_is_trained(sets, made_up):
    detector.ablate(study={"variants": VARIANTS}, data=sets["a"], **QUICK)
    made_up.clear()
    report = detector.ablate(study=write_study(sets), **QUICK)
    assert [images for images, _, _ in made_up] == [4] * 4
    assert report.earlier_runs == {}
    shutil.rmtree("out/earlier")
    made_up.clear()
    detector.ablate(study=write_study(sets), **QUICK | {"seeds": 3})
    assert [seed for _, _, seed in made_up] == [2] * 4
    assert not Path("out/earlier").exists()
    made_up.clear()
    report = detector.ablate(study=write_study({"renamed": sets["b"]}), **QUICK | {"seeds": 3})
    assert made_up == []
    assert len(report.earlier_runs) == 2
    assert list(json.loads(Path("out/earlier/report.json").read_text())["datasets"]) == ["a", "b"]


def test_a_failed_run_takes_its_seed_out_of_every_set_and_says_so(cli, sets, made_up, monkeypatch):
    def train(settings, dataset, *_, **__):
        if settings.seed == 2 and settings.mosaic == 0 and len(dataset.splits["val"]) == 4:
            raise ValueError("broken")

    monkeypatch.setattr(jobs, "train", train)
    done = cli("ablate", *flags(study=write_study(sets), **QUICK | {"seeds": 3}))
    report = json.loads(Path("out/report.json").read_text())
    assert done.status == 1
    assert report["variants"][1]["delta"] == pytest.approx(0.0405)
    assert report["datasets"]["a"]["variants"][1]["pairs"] == 3
    assert "still: seed 2 failed on b." in done.out
    assert "Only 2 of 3 pairs of runs count" in done.out
    assert "leaves out its seed on every set" in done.out


def test_a_set_on_which_nothing_was_learnt_is_named(sets, made_up, monkeypatch):
    score = jobs._score
    monkeypatch.setattr(jobs, "_score", lambda job, data: score(job, data) | {"ap": 0.5 * (made_up[-1][0] == 3)})
    report = detector.ablate(study=write_study(sets), **QUICK)
    assert "Every run on b scores about 0 mAP" in " ".join(findings(report))


def test_a_worker_opens_the_set_of_its_run(sets, no_extras, monkeypatch):
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    setups = []

    def in_this_process(waiting, setup, devices):
        setups.append(setup)
        assert all(work(job, setup, wait=True) for job in waiting)
        return []

    monkeypatch.setattr("detector.ablation.executors._run_in_workers", in_this_process)
    report = detector.ablate(study=write_study(sets), **QUICK | {"seeds": 1, "runs_per_device": 2})
    assert [setup.settings.data for setup in setups] == list(sets.values())
    for name, own in report.datasets.items():
        record = json.loads((own.out / own.variants[1].runs[0] / "run.json").read_text())
        assert record["settings"]["data"] == sets[name]
    assert report.variants[0].mean_ap == np.mean([own.variants[0].mean_ap for own in report.datasets.values()])


def test_paths_are_beside_the_study_and_a_demo_brings_its_config():
    Path("studies").mkdir()
    Path("studies/s.yaml").write_text("datasets: {2024: ../data, toy: demo}\nvariants: {a: {}, b: {}}")
    by_set = settings_by_set(read_study("studies/s.yaml"), AblateSettings(study="s", out="out", epochs=3))
    assert Path(by_set["2024"].data).resolve() == Path("data").resolve()
    assert [(settings.imgsz, settings.epochs) for settings in by_set.values()] == [(None, 3), (160, 3)]


def test_one_data_set_under_two_names_is_pointed_out(cli, sets, made_up):
    done = cli("ablate", *flags(study=write_study({"A": sets["a"], "a": sets["a"]}), **QUICK), "--json")
    assert "'A' and 'a' hold the same data" in done.err
    assert len({own["out"].lower() for own in done.json["datasets"].values()}) == 2
    assert done.json["disagreements"] == []


@pytest.mark.parametrize(
    ("datasets", "more", "words"),
    [
        ("{a: GOOD, last: absent}", {}, ["Data set 'last'", "absent"]),
        ("{a: GOOD}", {"data": "demo"}, ["'datasets'", "--data"]),
        ("{a: GOOD}", {"split": "test"}, ["Data set 'a'", "test"]),
        ("{}", {}, ["'datasets' is empty"]),
        ("[GOOD]", {}, ["'datasets'"]),
        ("{a: null}", {}, ["'a' needs one path"]),
        ("{1.10: GOOD}", {}, ["in quotes"]),
        ("{'': GOOD}", {}, ["cannot name"]),
    ],
)
def test_every_set_is_checked_before_any_trains(cli, sets, datasets, more, words):
    Path("study.yaml").write_text(f"datasets: {datasets.replace('GOOD', sets['a'])}\nvariants: {json.dumps(VARIANTS)}")
    assert cli("ablate", *flags(study="study.yaml", **QUICK | more)).refused(*words)
    assert not Path("out").exists()
