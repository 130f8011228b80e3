"""One kind of output never replaces another."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from detector.errors import UserError
from detector.runtime.files import file_digest
from detector.runtime.outputs import MANIFEST, Manifest, OutputFolder, OutputKind, open_out
from tests.inference.helpers import ONNX
from tests.support import TINY

SCORES = "scores.json precision_recall.png thresholds.png confusion.png errors.json errors.html"
RUN = "run.json config.yaml config-2.yaml metrics.jsonl last.safetensors best.safetensors batch.jpg curves.png"
# Folders as the commands fill them, each with the files that other commands may have added.
FOLDERS = [
    {"RUN": f"{RUN} {SCORES}", "EXPORT": "best.onnx best-int8.onnx", "RESULTS_LIST": "list.json", "NETWORK": "a.yaml"},
    {"SCORES": SCORES, "RESULTS_LIST": "predictions.json list"},
    {"STUDY": "report.json report.html report.csv effects.csv forest.png forest.pdf heat-map-1-a.jpg"},
    {"SEARCH": "search.json report.html model.yaml weights.safetensors places.png budget.pdf"},
    {"PREDICTIONS": "predictions.jsonl batch.jpg curves.png a.mp4 data.yaml labels/a.txt _annotations.coco.json"},
    {"COMPARISON": "compare.json compare.html", "SAMPLES": "train.jpg val.jpg", "NETWORK": "config.yaml model.yaml"},
]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def strip_kinds(folder):
    lines = (folder / MANIFEST).read_text().split("\n")[1:]
    (folder / MANIFEST).write_text("".join(f"\n{json.dumps(json.loads(line)[:3])}" for line in lines))


def test_each_kind_replaces_itself_and_no_other():
    for first, second in itertools.product(OutputKind, repeat=2):
        path = Path(first.name, second.name)
        OutputFolder(path, first).write("a.json", "first")
        folder = OutputFolder(path, second)
        if first is second:
            folder.write("a.json", "second")
            assert (path / "a.json").read_text() == "second"
            continue
        with pytest.raises(UserError, match=first.value):
            folder.write("a.json", "second")
        folder.remove("a.json")
        assert folder.free_name("a.json") == "a-2.json"
        assert (path / "a.json").read_text() == "first"


@pytest.mark.parametrize("files", FOLDERS, ids=lambda files: next(iter(files)))
def test_a_manifest_with_no_kinds_still_tells_them_apart(files):
    kinds = {name: OutputKind[kind] for kind, names in files.items() for name in names.split()}
    Path("labels").mkdir()
    with open(MANIFEST, "w") as manifest:
        for name in kinds:
            Path(name).write_text(name)
            manifest.write(f"\n{json.dumps([name, len(name), file_digest(Path(name))])}")
    assert {name: Manifest(Path()).kinds_of(name) for name in kinds} == {name: {kind} for name, kind in kinds.items()}


@pytest.mark.parametrize("has_kinds", [True, False])
def test_no_command_replaces_a_runs_file(cli, learnt, few, has_kinds):
    run = Path(shutil.copytree(learnt.out, "run"))
    if not has_kinds:
        strip_kinds(run)
    shutil.copy(run / "batch.jpg", "batch.jpg")
    before = contents(run)
    val = "val", "--weights", ONNX, "--data", few
    assert cli("convert", "--model", TINY, "--out", "run/config.yaml").refused("config.yaml", "a training run")
    assert cli("predict", "--weights", ONNX, "--source", "batch.jpg", "--out", "run").refused("a training run")
    assert cli(*val, "--out", "run").refused("scores.json", "a training run")
    assert cli(*val, "--save-predictions", "run/best.safetensors").refused("--save-predictions", "a training run")
    assert cli(*val, "--save-predictions", "run/best.onnx").refused("an export")
    assert contents(run) == before

    for _ in range(2):
        assert cli("convert", "--model", TINY, "--out", "run/network.yaml").status == 0


def test_check_and_predict_keep_each_others_pictures(cli, few):
    assert cli("check", "--data", few, "--out", "samples").status == 0
    shutil.copy("samples/train.jpg", "train.jpg")
    predict = "predict", "--weights", ONNX, "--source", "train.jpg", "--out"
    assert cli(*predict, "samples").refused("train.jpg", "`check`")
    assert cli(*predict, "drawn").status == 0
    assert cli("check", "--data", few, "--out", "drawn").refused("train.jpg", "`predict`")


@pytest.mark.parametrize(
    ("file", "allowed"), [("best.safetensors", None), ("report.json", "STUDY"), ("search.json", "SEARCH")]
)
def test_a_study_and_a_search_need_a_folder_of_their_own(file, allowed):
    Path(file).touch()
    for kind in (OutputKind.STUDY, OutputKind.SEARCH):
        if kind.name == allowed:
            assert open_out(".", kind=kind).path == Path()
        else:
            with pytest.raises(UserError, match="holds a"):
                open_out(".", kind=kind)
        with pytest.raises(UserError, match="to be a folder"):
            open_out(f"{file}/below", kind=kind)
