"""A command that is written for Ultralytics is answered with ours."""

import re
import shlex

import pytest

from detector.api import settle
from detector.cli.arguments import parse_arguments
from detector.cli.commands import COMMANDS


@pytest.mark.parametrize(
    ("theirs", "ours", "left_out"),
    [
        (
            "detect train model=yolo11n.pt data=d.yaml epochs=50 imgsz=640 fliplr=0 scale=0.3 optimizer=SGD lr0=0.01",
            "train --weights yolo11n.pt --data d.yaml --epochs 50 --imgsz 640 --flip 0 --zoom 0.3",
            ["optimizer", "lr0"],
        ),
        (
            "train model=yolo11n.yaml pretrained=False data=d.yaml val=False project=p name=n batch=-1 momentum=0.9",
            "train --model yolo11n.yaml --weights none --data d.yaml --val-every 0 --out p/n",
            ["batch", "momentum"],
        ),
        (
            "train --data a=b --attention p3=se p4=eca --seed 1 epochs=3",
            "train --data a=b --attention p3=se p4=eca --seed 1 --epochs 3",
            [],
        ),
        (
            "task=detect mode=predict model=w.pt 'source=my photos; ls' save_txt=True agnostic_nms=True classes=[0,2]",
            "predict --weights w.pt --source 'my photos; ls' --format yolo --agnostic true",
            ["classes"],
        ),
        (
            "export model=w.pt format=onnx half=True imgsz=480,640 dynamic=False",
            "export --weights w.pt --precision fp16 --imgsz 480 640 --dynamic false",
            [],
        ),
        ("detect train imgsz=[720,1280]", "train --imgsz 1280", []),
        ("detect train imgsz=[1280, 720] data=d", "train --imgsz 1280 --data d", []),
        ("val model=w.pt imgsz=(300,500) classes=[cat]", "val --weights w.pt --imgsz 512 --classes cat", []),
        ("train single_cls=True --rename a=b c=d", "train --rename a=b c=d --single-class", []),
        ("export model=w.pt opset=12 --conf a=0.3 b=0.4", "export --conf a=0.3 b=0.4 --weights w.pt --opset 12", []),
        ("export model=w.pt imgsz=[720,960] quantize=8", "export --weights w.pt --imgsz 736 960 --precision int8", []),
        ("detect --weights w.pt --source a.jpg", "predict --weights w.pt --source a.jpg", []),
        ("predict model=w.pt source=rtsp://user:secret@camera/1", "predict --weights w.pt --source URL", []),
    ],
)
def test_the_whole_equivalent_command_is_printed_and_is_valid(cli, theirs, ours, left_out):
    result = cli(*shlex.split(theirs))
    assert result.refused(f"`detector {ours}`")
    assert re.findall(r"(?:out|;) (\w+) \(", result.err) == left_out
    name, given, _ = parse_arguments(shlex.split(ours))
    settle(COMMANDS[name].settings, given)


@pytest.mark.parametrize(
    ("arguments", "said", "unsaid"),
    [
        ("train --data d --optimizer SGD", "Muon", "--compile"),
        ("train --data d --hsv-h 0.1", "--hue", "Did you mean"),
        ("export --weights w.pt --half", "--precision fp16", "Did you mean"),
        ("segment train data=d.yaml", "detection only", "detector train"),
    ],
)
def test_their_flags_are_answered_from_a_table(cli, arguments, said, unsaid):
    result = cli(*arguments.split())
    assert result.refused(said)
    assert unsaid not in result.err
