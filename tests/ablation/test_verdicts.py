"""What a study says, from made-up scores."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import detector
from detector.ablation import jobs, wording
from detector.ablation.changes import find_changes
from tests.support import MINI, flags, network, planned, save, study


@pytest.mark.parametrize(
    ("delta", "interval", "sentence"),
    [
        (0.011, (0.003, 0.019), "Attention gains 1.1 mAP (0.3 to 1.9)."),
        (-0.011, (-0.019, -0.003), "Attention loses 1.1 mAP (0.3 to 1.9)."),
        (0.002, (-0.005, 0.009), "Attention makes no clear difference: +0.2 mAP (-0.5 to +0.9)."),
        (0.002, (0.0002, 0.0038), "Attention gains 0.20 mAP (0.02 to 0.38)."),
    ],
)
def test_a_difference_in_words(delta, interval, sentence):
    assert wording.describe_difference("Attention", delta, interval, None) == sentence


def test_a_change_in_words(few):
    variants = {
        "bare": {"attention": {"p3": None}},
        "one": {"attention": {"p3": "se"}},
        "two": {"attention": {"p3": "eca", "p4": "eca"}},
        "still": {"attention": {"p3": "se"}, "settings": {"mosaic": 0}},
    }
    Path("model.yaml").write_text(f"base: {MINI}\nattention: {{p3: se, p4: null, p5: null}}")
    study(**variants)
    bare, one, two, still = (variant.setup for variant in planned(data=few, model="model.yaml", imgsz=64).values())
    assert find_changes(bare, two, []).in_words() == "attention"
    assert find_changes(two, bare, []).in_words() == "removing attention"
    assert find_changes(bare, one, []).in_words() == "adding se on p3"
    assert find_changes(one, two, []).in_words() == "replacing se on p3 with eca on p3 and p4"
    assert find_changes(one, still, ["mosaic"]).in_words() == "turning mosaic off"
    assert find_changes(one, one, []).in_words() == ""


@pytest.mark.parametrize("design", ["variants: {base: {}, still: %s}", "factors: {still: %s}"])
def test_a_study_that_learnt_nothing_gives_no_verdict(cli, quick, no_extras, design):
    Path("study.yaml").write_text(design % "{settings: {mosaic: 0}}")
    done = cli("ablate", *flags(study="study.yaml", **quick | {"seeds": 2}))
    report = json.loads(Path("out/report.json").read_text())
    assert "No verdict: every run scores about 0 mAP" in done.out
    assert {row["verdict"] for row in report["variants"][1:] + report["effects"]} == {None}
    assert report["variants"][1]["seeds_needed"] is None


def test_verdicts_and_the_length_of_the_runs(quick, no_extras, monkeypatch):
    score = jobs._score
    scores = {"base": 0.001, "still": 0.3, "same": 0.002}
    monkeypatch.setattr(jobs, "_score", lambda job, data: score(job, data) | {"ap": scores[job.variant]})
    monkeypatch.setattr("detector.ablation.analysis._late_gain", lambda variant: scores[variant.jobs[0].variant] / 10)
    file = study(base={}, still={"settings": {"mosaic": 0}}, same={"settings": {"hue": 0}})
    report = detector.ablate(study=file, **quick | {"seeds": 2})
    gain, nothing, too_short, *_ = wording.findings(report)
    assert gain.startswith("Turning mosaic off gains 29.9 mAP (")
    assert nothing.startswith("No verdict on same")
    assert too_short.startswith("The runs were too short to settle")
    assert "mAP rose by up to 3.0 in still." in too_short

    level = [replace(variant, late_gain=0.005) for variant in report.variants]
    settled = replace(report, variants=level, settings=report.settings | {"epochs": 50})
    assert "too short" not in " ".join(wording.findings(settled))


def test_a_study_says_once_what_it_loaded(cli, quick, no_extras):
    weights = save(network(MINI), Path("w.safetensors"))
    file = study(base={}, other={"attention": {"p4": "eca"}})
    done = cli("ablate", *flags(study=file, weights=weights, **quick))
    assert done.err.count("Loaded") == 1


def test_a_report_is_replaced_only_by_one_that_has_all_its_scores(quick, no_extras):
    file = study(base={}, other={})
    detector.ablate(study=file, **quick)
    detector.ablate(study=file, **quick | {"seeds": 2})
    assert not Path("out/earlier").exists()
    page = Path("out/report.html").read_text()
    detector.ablate(study=file, **quick | {"imgsz": 96})
    assert Path("out/earlier/report.html").read_text() == page
    assert "96 px" in Path("out/report.html").read_text()
