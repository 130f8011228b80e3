import csv
import json
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detector
from detector.ablation import jobs, plots
from detector.ablation.changes import find_changes
from detector.ablation.latex import escaped
from detector.stored.checkpoint import load_checkpoint, save_checkpoint
from detector.training.step import Step
from tests.support import MINI, ROOT, TINY, flags, planned, run, study

ODD = "a_b & 50%"


def test_pairing_text_and_reuse(cli, settings, no_extras):
    variants = {"base": {}, "<b>x</b>": {}, "=1+1": {"attention": {"p3": None}}}
    base, copy, other = cli("ablate", *flags(study=study(**variants), **settings), "--json").json["variants"]
    assert base["ap"] == copy["ap"] != other["ap"] and base["ap"][0] != base["ap"][1]
    assert (base["verdict"], copy["delta"], copy["interval"], copy["verdict"]) == ("baseline", 0, [0, 0], "unclear")
    assert base["runs"] != copy["runs"] and other["deployed_parameters"] < base["deployed_parameters"]
    assert base["metrics"]["ap"] == pytest.approx({"mean": np.mean(base["ap"]), "sd": np.std(base["ap"], ddof=1)})
    assert np.mean([spread["mean"] for spread in base["per_class"].values()]) == pytest.approx(base["mean_ap"])
    assert other["interval_with_images"][0] < other["interval"][0] and other["removed"] == ["se on p3"]
    assert json.loads(Path("out/report.json").read_text())["variants"] == [base, copy, other]
    for name in ("report.html", "report.md"):
        text = Path("out", name).read_text()
        assert "&lt;b&gt;x&lt;/b&gt;" in text and "<b>" not in text and "the choice of the 5 validation" in text
    with open("out/report.csv", encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["base", "<b>x</b>", "'=1+1"]

    result = json.loads(Path("out", base["runs"][0], "result.json").read_text())
    assert np.mean(result["precision_curve"]) == pytest.approx(result["ap50"], abs=1e-5) and result["ap50"] > 0.1

    study(**{name: variants[name] for name in ("base", "=1+1")})
    users = {"report.md": "My notes.", "network-2-1-1.pdf": "Edited.", "heat-map-mine.jpg": "Mine."}
    for name, text in users.items():
        Path("out", name).write_text(text)
    more = cli("ablate", *flags(study="study.yaml", **settings | {"seeds": 3, "workers": 0}))
    warnings = [line for line in more.err.splitlines() if line.startswith("Warning")]
    assert len(warnings) == len(set(warnings))
    assert "2 runs to train and 4 reused" in more.err and "reported with 2 seeds before" in more.out
    assert {name: Path("out", name).read_text() for name in users} == users and "report-2.md" in more.err
    assert "Seeds for each variant: 3" in Path("out/report-2.md").read_text()
    assert not Path("out/network-2-1-1.png").exists()  # ours, and out of date
    assert json.loads(Path("out/earlier/report.json").read_text())["variants"] == [base, copy, other]
    shutil.copytree(settings["data"] / "train", settings["data"] / "test")
    tested = detector.ablate(study="study.yaml", **settings | {"seeds": 1, "split": "test"})
    weights = Path("out", base["runs"][0], "last.safetensors")
    assert tested.variants[0].runs == base["runs"][:1] and tested.variants[1].verdict is None
    assert tested.variants[0].ap == [detector.validate(weights=weights, data=settings["data"], split="test").ap]


def test_any_change_is_a_variant_and_reaches_the_paper(cli, quick, monkeypatch):
    def train(settings, *arguments, **options):
        if "broken" in str(settings.out):
            raise ValueError("broken <i>layer</i>")
        return detector.training.run.train(settings, *arguments, **options)

    def keep_figure(*arguments):
        learning.append(plot_learning(*arguments))
        return learning[0]

    learning = []
    plot_learning = plots.plot_learning
    monkeypatch.setattr(plots, "plot_learning", keep_figure)
    monkeypatch.setattr(jobs, "train", train)
    monkeypatch.setattr("detector.training.run.plot_curves", lambda *_: b"")
    Path("base.yaml").write_text(f"base: {MINI}\nattention: {{p3: {{type: se}}}}")
    Path("ghost.yaml").write_text("base: base.yaml\nnodes: {p4: {type: ghost_conv, channels: 32, stride: 2}}")
    variants = {
        "base": {},
        ODD: {"model": "ghost.yaml", "attention": {"p5": "eca"}},
        "[recipe] 猫 é": {"settings": {"mosaic": 0, "box-loss": "giou"}},
        "broken": {"attention": {"p3": "eca"}},
    }
    done = cli("ablate", *flags(study=study(**variants), **quick | {"model": "base.yaml"}), "--json")
    report = json.loads(done.out)
    base, ghost, recipe, broken = report["variants"]
    assert done.status == 1 and [(f["variant"], f["seed"]) for f in report["failures"]] == [("broken", 0)]
    assert broken["ap"] == [None] and base["latency_ms"] == recipe["latency_ms"] != ghost["latency_ms"] > 0
    assert (ghost["added"], ghost["removed"]) == (["the ghost_conv node p4", "eca on p5"], ["the conv node p4"])
    assert recipe["changed"] == ["mosaic from 1 to 0", "box_loss from ciou to giou"] and not recipe["refitted"]
    page = Path("out/report.html").read_text()
    assert "broken &lt;i&gt;layer" in page
    assert "adds eca on p3; removes se on p3" in page
    assert page.count("image/jpeg") == 2
    pictures = list(Path("out").glob("*.png"))
    assert len(pictures) == page.count("image/png") == 4 + len(variants)
    assert all(picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for picture in pictures)
    assert [len(line.get_xdata()) for line in learning[0].axes[2].lines] == [1, 1, 1, 0]  # the validation panel
    assert r"a\_b \& 50\% & " in Path("out/report.tex").read_text()
    if shutil.which("pdflatex"):
        run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"], cwd="out", errors="replace")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_any_text_compiles():
    text = escaped("".join(map(chr, range(600))) + r"\input{x}")
    Path("a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}", "utf-8")
    assert not subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], input=b"", capture_output=True).returncode


def test_a_factorial_study_with_folds(cli, settings, no_extras):
    start = load_checkpoint(settings["weights"])  # which knows these images, and so would be refused any folds
    settings["weights"] = Path("unaware.safetensors")
    save_checkpoint(settings["weights"], replace(start, card=start.card.model_copy(update={"trained_on": ""})))
    Path("f.yaml").write_text("factors: {no-se: {attention: {p3: null}}, still: {settings: {mosaic: 0}}}")
    report = cli("ablate", *flags(study="f.yaml", **settings | {"seeds": 1, "folds": 2, "batch": 9}), "--json").json
    ap = {row["name"]: row["mean_ap"] for row in report["variants"]}
    assert list(ap) == ["baseline", "no-se", "still", "no-se + still"] and report["validation_images"] == 17
    effect = report["effects"][0]
    assert effect["name"] == "no-se" and effect["interval_with_images"][1] > effect["interval"][1] > effect["delta"]
    assert effect["delta"] == pytest.approx((ap["no-se"] + ap["no-se + still"] - ap["baseline"] - ap["still"]) / 2)
    assert [effect["change"] for effect in report["effects"]] == ["removing se on p3", "turning mosaic off"]
    assert Path("out/effects.csv").exists() and len(report["variants"][0]["runs"]) == 2


def test_a_stopped_study_says_to_repeat_ablate(cli, quick, monkeypatch):
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    monkeypatch.setattr(Step, "__call__", lambda *_: signal.raise_signal(15))
    stopped = cli("ablate", *flags(study=study(base={}, other={}), **quick))
    assert stopped.status == 143 and "the same command" in stopped.err and "--resume" not in stopped.err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("variants: {a: {}, last: {attention: {p5: {type: psa, heads: 5}}}}", ["variant 'last'", "5 heads"]),
        ("variants: {a: {}, b: {settings: {data: other}}}", ["variant 'b'", "'data'"]),
        ("variants: {a: {}, b: {settings: {mosaic: 2}}}", ["variant 'b'", "'mosaic'"]),
        ("factors: {a: {attention: {p3: null}}, b: {attention: {p3: eca}}}", ["both change 'p3'"]),
        ("factors: {a: {}}", ["changes nothing"]),
        ("{variants: {a: {}, b: {}}, factors: {c: {model: plain}}}", ["either"]),
    ],
)
def test_every_variant_is_checked_before_any_trains(cli, quick, text, words):
    Path("study.yaml").write_text(text)
    assert cli("ablate", *flags(study="study.yaml", **quick)).refused(*words)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["context", "factorial", "placement", "resolution", "kinds"])
def test_shipped_studies_build_and_differ(few, name):
    variants = planned(study=name, data=few, model=TINY, imgsz=64)
    assert len({row.setup.record.architecture.model_dump_json() for row in variants.values()}) == len(variants) >= 2


def test_the_study_in_the_docs_changes_what_it_says(cli, few):
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL):
        Path(name).write_text(text)
    assert cli("convert", "--model", "yolo11n.yaml", "--out", "baseline.yaml").status == 0
    baseline, *others = (variant.setup for variant in planned(data=few, imgsz=64).values())
    changes = [find_changes(baseline, setup, ["box_loss"]) for setup in others]
    assert [[part.kind for part in row.added] for row in changes] == [
        ["cbam"] * 3,
        ["fusion"] * 4,
        ["dysample"] * 2,
        [],
    ]
    assert [row.refitted for row in changes] == [[]] * 4
    assert [row.in_words() for row in changes] == [
        "adding cbam on out3, out4 and out5",
        "adding 4 fusion nodes",
        "replacing 2 upsample nodes with 2 dysample nodes",
        "changing box_loss from ciou to wiou",
    ]
