"""A program written against a release must keep working."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest
import yaml

import detector
from detector.cli.commands import COMMANDS
from detector.config.schema import options_of
from detector.model.attention import KINDS
from detector.model.blocks import BLOCKS
from detector.model.head import HeadOptions
from detector.runtime.files import find_config
from tests.support import QUICK, ROOT


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/stored/surface-*.yaml")), ids=lambda file: file.stem)
def test_nothing_that_was_released_is_gone(file):
    released = yaml.safe_load(file.read_text())
    assert all(getattr(detector, name) for name in released["names"])
    assert set(released["load"]) <= set(inspect.signature(detector.load).parameters)
    for command, keys in released["settings"].items():
        assert set(keys) <= set(COMMANDS[command].settings.model_fields), command
    for section, table in (("attention", KINDS), ("blocks", BLOCKS)):
        for kind, keys in released[section].items():
            assert set(keys) <= set(options_of(table[kind].__init__).model_fields), kind
    for name, keys in released["records"].items():
        fields = dataclasses.fields(getattr(detector, name))
        assert [field.name for field in fields if field.name in keys] == keys, name
    assert set(released.get("head", [])) <= set(HeadOptions.model_fields)
    for name, members in released.get("members", {}).items():
        assert all(hasattr(getattr(detector, name), member) for member in members), name
    for method, arguments in released.get("arguments", {}).items():
        assert (
            list(inspect.signature(getattr(detector.Predictor, method)).parameters)[1:][: len(arguments)] == arguments
        )
    for kind, names in released.get("configs", {}).items():
        assert all(find_config(name, kind) for name in names)


def test_the_names_that_released_docs_gave_to_plugins_are_still_free():
    detector.register_attention("gain")
    detector.register_block("ghost")
    detector.register_box_loss("giou")


def test_the_plugin_in_the_docs_trains_and_the_metrics_keep_their_keys(few, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    Path("gain.py").write_text(next(block for block in blocks if "register_attention" in block))
    monkeypatch.setitem(KINDS, "gain", type("Gain", (), {}))  # so that it is removed afterwards
    run = detector.train(data=few, plugin="gain.py", attention=["p3=gain"], **QUICK | {"epochs": 1})
    released, now = (
        json.loads((folder / "metrics.jsonl").read_text().splitlines()[0])
        for folder in (ROOT / "tests/stored/1/run", run.out)
    )
    assert released.keys() <= now.keys()
