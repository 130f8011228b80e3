"""A run is reused exactly while all that decides its result is the same."""

import importlib.util
import shutil
import sys
from pathlib import Path
from types import ModuleType

import grimp
import pytest

import detector
from detector.ablation import code_keys
from tests.support import ANNOTATIONS, MINI, ROOT, edit_json, planned, study

PLUGIN = """
import detector
from beside import GAIN

OFFSET = 0

@detector.register_attention("mine")
class Mine(detector.Attention):
    def __init__(self, site):
        super().__init__()

    def forward(self, x, source):
        from lazy import SHIFT

        return GAIN * x + OFFSET + SHIFT
"""


@pytest.fixture
def retrained(data, monkeypatch):
    """Applies an edit, and gives the variants whose runs it outdates."""
    monkeypatch.setattr(
        code_keys,
        "PACKAGE",
        shutil.copytree(ROOT / "detector", Path("copy").absolute(), ignore=lambda *_: ["__pycache__"]),
    )
    Path("plugin.py").write_text(PLUGIN)
    Path("beside.py").write_text("GAIN = 1")
    Path("lazy.py").write_text("SHIFT = 0")
    study(base={}, mine={"attention": {"p3": "mine"}})

    def folders(**settings):
        variants = planned(data=data, model=MINI, imgsz=64, plugin="plugin.py", **settings)
        return {name: variant.jobs[0].folder.path for name, variant in variants.items()}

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


def test_a_plugin_what_it_imports_and_the_package_count(retrained):
    everything = ["base", "mine"]
    Path("unrelated.py").write_text("A = 1")
    assert retrained("unrelated.py", "1", "2") == []
    assert retrained("plugin.py", "OFFSET = 0", "OFFSET = 1") == everything
    assert retrained("beside.py", "1", "2") == everything
    assert retrained("lazy.py", "0", "1") == everything
    assert retrained("copy/training/step.py", "\nimport ", "\nEDITED = 1\nimport ") == everything
    assert retrained("copy/ablation/wording.py", "\nfrom ", "\nEDITED = 1\nfrom ") == []


CELL = """
import detector

GAIN = 1

@detector.register_attention("mine")
class Mine(detector.Attention):
    shift = 3

    def __init__(self, site):
        super().__init__()

    def forward(self, x, source):
        return GAIN * x + self.shift + 5
"""


@pytest.mark.parametrize("in_a_file", [True, False], ids=["script", "notebook"])
def test_an_edit_to_a_class_of_the_calling_program_outdates_only_its_runs(data, monkeypatch, in_a_file):
    def folders(code):
        program = ModuleType("program")
        if in_a_file:
            program.__file__ = "program.py"
            Path("program.py").write_text(code)
        monkeypatch.setitem(sys.modules, "program", program)
        exec(code, vars(program))
        return [variant.jobs[0].folder.path for variant in planned(data=data, model=MINI, imgsz=64).values()]

    study(base={}, mine={"attention": {"p3": "mine"}})
    base, mine = folders(CELL)
    assert folders(CELL) == [base, mine]
    for number in "135":
        edited_base, edited_mine = folders(CELL.replace(number, "7"))
        assert edited_base == base
        assert edited_mine != mine


def test_settings_and_data_count_unless_they_only_set_the_pace(retrained, data):
    assert retrained(workers=2, cache=0, seeds=3) == [] and len(retrained(flip=0.1)) == 2
    edit_json(data / "train" / ANNOTATIONS, lambda coco: coco["annotations"].pop())
    assert len(retrained()) == 2


def test_every_file_that_a_run_imports_counts():
    graph = grimp.build_graph("detector", cache_dir=None)  # it also sees the imports inside functions
    entries = ["detector.commands.train", "detector.ablation.worker"]
    modules = set(entries).union(*map(graph.find_upstream_modules, entries))
    imported = {Path(importlib.util.find_spec(module).origin) for module in modules}
    assert len(imported) > 100 and imported <= set(code_keys.package_files())
    assert all((code_keys.PACKAGE / name).exists() for name in code_keys.CANNOT_AFFECT_A_RUN)


def test_a_run_whose_model_was_edited_after_planning_stores_nothing(quick, no_extras, monkeypatch):
    Path("model.yaml").write_text(f"base: {MINI}")
    monkeypatch.setattr(
        "detector.ablation.run.announce", lambda *_: Path("model.yaml").write_text(f"base: {MINI}\nactivation: relu")
    )
    report = detector.ablate(study=study(base={}, other={}), **quick | {"model": "model.yaml"})
    assert ["has changed since" in failure.message for failure in report.failures] == [True, True]
    assert not list(Path("out").rglob("*.safetensors"))
