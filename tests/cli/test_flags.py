"""What the command line says of flags that are repeated, misspelt or another tool's, and what its help shows."""

import random
import re
import shlex

import pytest

from detector import UserError
from detector.cli import arguments as reading
from detector.cli.arguments import parse_arguments
from detector.cli.commands import COMMANDS
from detector.cli.parser import make_parser
from detector.config.schema import flag_of, parse

YOLOV5 = """weights cfg data hyp epochs batch-size img img-size rect resume nosave noval noautoanchor noplots evolve
bucket cache image-weights device multi-scale single-cls optimizer sync-bn workers project name exist-ok quad cos-lr
label-smoothing patience freeze save-period seed local_rank entity conf-thres iou-thres max-det task augment verbose
save-txt save-hybrid save-conf save-json half dnn view-img save-csv save-crop classes agnostic-nms visualize update
line-thickness hide-labels hide-conf vid-stride include inplace keras optimize int8 dynamic simplify opset nms"""


@pytest.fixture(autouse=True)
def one_parser(monkeypatch):
    """Some tests read thousands of command lines."""
    parsers = {all_flags: make_parser(all_flags) for all_flags in (False, True)}
    monkeypatch.setattr(reading, "make_parser", lambda all_flags: parsers[all_flags])


def flags_of(command):
    return {flag_of(key) for key in COMMANDS[command].settings.model_fields}


def refusal(line):
    with pytest.raises(UserError) as raised:
        parse_arguments(line.split())
    return str(raised.value)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_repeated_flag_keeps_both_values_or_is_refused(command):
    required = {key: "x" for key, field in COMMANDS[command].settings.model_fields.items() if field.is_required()}
    for key in COMMANDS[command].settings.model_fields:
        others = [f"{flag_of(other)}={value}" for other, value in required.items() if other != key]
        try:
            _, given, _ = parse_arguments([command, *others, flag_of(key), "a", f"{flag_of(key)}=b"])
        except UserError as error:
            assert f"{flag_of(key)} is given more than once" in str(error)
        else:
            assert given[key] == ["a", "b"]


def test_a_flag_may_be_repeated_with_its_value():
    _, given, _ = parse_arguments(["train", "--out", "a", "--out", "a", "--resume", "--resume", "true"])
    assert given == {"out": "a", "resume": "true"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("train --out a b", "'b' is one value too many for --out"),
        ("train --data a --imgsz 720 1280", "'1280' is one value too many for --imgsz"),
        ("train my-data", "needs a flag before it"),
        ("train data=a data=b", "data= is given more than once"),
        ("train --single-cls", "Use --single-class"),
        ("export --conf-thres 0.3", "Use --conf"),
        ("export --format onnx", "The only format is ONNX"),
        ("train --img 640", "Use --imgsz"),
        ("train --batch-size 8", "Use --batch"),
        ("train --conf 0.3", "a flag of val, predict"),
        ("predict --conf-thres 0.3", "Use --conf"),
        ("predict --model best.pt", "Use --weights"),
        ("val --source photos", "Use --data"),
        ("train --max_det 5", "Did you mean '--max-det'"),
        ("train -epochs 5", "Did you mean '--epochs'"),
    ],
)
def test_the_refusal_says_what_does_the_job(line, said):
    assert said in refusal(line)


@pytest.mark.parametrize("command", COMMANDS)
def test_another_tools_flag_is_never_taken_for_a_misspelling(command):
    theirs = pytest.importorskip("ultralytics.utils").DEFAULT_CFG_DICT
    ours = set().union(*map(flags_of, COMMANDS))
    for flag in {*map(flag_of, [*theirs, *YOLOV5.split()]), *ours} - flags_of(command):
        message = refusal(f"{command} {flag} 1")
        advice = re.sub(r"`.*?`|'--.*?'", "", message)
        assert "Did you mean" not in message
        assert set(re.findall(r"--[\w-]+", advice)) <= flags_of(command)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_slip_of_the_fingers_gets_its_flag(command):
    chance = random.Random(0)
    for flag in sorted(flag for flag in flags_of(command) if len(flag) > 7):
        at = chance.randrange(3, len(flag) - 2)
        dropped = flag[:at] + flag[at + 1 :]
        doubled = flag[:at] + flag[at] + flag[at:]
        swapped = flag[:at] + flag[at + 1] + flag[at] + flag[at + 2 :]
        replaced = flag[:at] + "q" + flag[at + 1 :]
        for typed in {dropped, doubled, swapped, replaced} - flags_of(command):
            assert f"Did you mean '{flag}'?" in refusal(f"{command} {typed} 1")


def help_of(command, flag, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([command, flag])
    return capsys.readouterr().out


def listed_flags(text):
    return set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) - {"--json", "--help-all"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_its_example_is_valid(command, capsys, monkeypatch):
    text = help_of(command, "--help", capsys, monkeypatch)
    assert len(text.splitlines()) <= 45
    assert max(map(len, text.splitlines())) <= 80
    assert listed_flags(text) == set(COMMANDS[command].main_flags.split())
    assert len(listed_flags(text)) <= 12
    (example,) = re.findall(r"^  detector (.*)", text, re.MULTILINE)
    name, given, _ = parse_arguments(shlex.split(example))
    assert name == command
    parse(COMMANDS[command].settings, given, "The example")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_all_has_every_flag(command, capsys, monkeypatch):
    assert listed_flags(help_of(command, "--help-all", capsys, monkeypatch)) == flags_of(command)
