"""What results look like, in a terminal and in a notebook."""

import io
import re
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console

import detector
from detector.runtime.display import Displayed, Table, print_view, view_of
from detector.training.planning.default_rules import PLAIN
from tests.support import MINI

ODD_NAME = "<b>$cat$</b> [red]&"
RESULTS = "Checked", "Comparison", "Exported", "Planned", "Report", "Scores", "Searched", "Summary", "Trained"


def class_scores(name, boxes, ap):
    return detector.ClassScores(1, name, boxes, ap, ap, ap, ap, precision=0.5, recall=0.25, f1=1 / 3)


@pytest.fixture
def scores():
    per_class = [class_scores("dog", 30, 0.8), class_scores(ODD_NAME, 1200, 0.2), class_scores("absent", 0, -1)]
    figures = {"conf": 0.4, "best_conf": 0.4, "precision": 0.9, "recall": 0.6, "f1": 0.72, "best_f1": 0.72}
    return detector.Scores(*[0.5] * 12, per_class=per_class, images=20, **figures)


@pytest.fixture
def trained(scores):
    out = Path("Ann's run")
    files = {"last": out / "last.safetensors", "best": out / "best.safetensors", "onnx": out / "best.onnx"}
    return detector.Trained(out=out, epochs=5, best_epoch=4, scores=scores, started_from="some weights", **files)


def printed(record):
    console = Console(file=io.StringIO(), width=200, markup=False)
    print_view(view_of(record), console)
    return console.file.getvalue()


def test_a_run_ends_in_one_table_and_a_summary(trained):
    text = printed(trained)
    assert sum(isinstance(part, Table) for part in view_of(trained)) == 1
    assert re.search(r"Score: +50.0 mAP50-95 on 20 ", text)
    assert f"Weakest class: {ODD_NAME}, with 20.0" in text
    assert re.search(r"Started from: +some weights", text)
    assert str(trained.best) in text
    assert str(trained.onnx) in text


def test_f1_appears_once_and_in_points(scores, trained):
    for record in (scores, replace(scores, conf=0.1), trained):
        text = printed(record)
        assert text.count("F1") == 1
        assert text.count("72.0") == 1
        assert "0.72" not in text


def test_a_class_with_no_boxes_has_no_figures(scores):
    assert re.search(r"^absent +0( +-){7}$", printed(scores), re.MULTILINE)


def test_the_next_command_runs_as_it_is_printed(cli, few):
    done = cli(
        "train", "--data", few, "--model", MINI, "--imgsz", 64, "--epochs", 1, "--export", "false", "--out", "a b'$c"
    )
    (line,) = re.findall(r"^Next: +detector (.*)", done.out, re.MULTILINE)
    assert cli(*shlex.split(line)).status == 0


def test_a_failed_export_is_named_and_the_next_command_takes_the_weights_and_their_plugin(trained):
    plan = {"plugin": detector.Choice(["my parts.py"], "flag", "")}
    text = printed(replace(trained, onnx=None, failures=["It differs."], example=Path("a.jpg"), plan=plan))
    words = shlex.split(text.partition("Next:")[2])
    assert "the export failed" in text
    assert words == ["detector", "predict", "--weights", str(trained.best), "--plugin=my parts.py", "--source", "a.jpg"]


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_shows_in_a_notebook(name):
    assert issubclass(getattr(detector, name), Displayed)


def test_a_notebook_gets_a_table_in_which_names_stay_text(trained):
    page = ElementTree.fromstring(trained._repr_html_())
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert rows[3] == [ODD_NAME, "1,200", "20.0", "20.0", "50.0", "25.0", "33.3"]
    assert page.find(".//b") is None


def test_check_and_info_give_what_their_commands_do(cli, few):
    checked = detector.check(data=few, labels_only=True)
    summary = detector.info(model=MINI, imgsz=64, latency=False)
    assert [split.images for split in checked.splits] == [12, 5]
    assert summary.parameters == cli("info", "--model", MINI, "--latency", "false", "--json").json["parameters"]
    assert "<table>" in checked._repr_html_()
    assert "<table>" in summary._repr_html_()


def test_images_with_no_objects_get_a_count_of_false_alarms(scores):
    per_class = [replace(class_scores("dog", 0, -1), false_alarms=7)]
    text = printed(replace(scores, per_class=per_class, false_alarms=7))
    assert "False alarms at --conf 0.4: 7." in text
    assert "precision" not in text


def test_a_plan_shows_what_was_chosen_and_why():
    plan = {
        "epochs": detector.Choice(100, "default", PLAIN),
        "hue": detector.Choice(0.015, "default", PLAIN),
        "max_det": detector.Choice(600, "data", "An image has up to 400 objects."),
        "voters": detector.Choice(4000, "data", "It has no flag."),
    }
    planned = detector.Planned(plan=plan, started_from="some weights", images=1200, minutes=75)
    assert [row[:3] for row in view_of(planned)[0].rows] == [
        ("--epochs", "100", "default"),
        ("--max-det", "600", "data"),
    ]
    assert "An image has up to 400 objects." in printed(planned)
    assert "about 1 h 15 min" in printed(planned)
