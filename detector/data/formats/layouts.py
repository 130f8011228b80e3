"""Find a data set's splits, from a folder, a file that describes them, or one annotation file."""

from collections import defaultdict
from pathlib import Path

from detector.config.settings import DEMOS
from detector.config.yaml_files import read_yaml
from detector.data.demo import demo_folder
from detector.data.formats import labelme, voc, yolo
from detector.data.formats.class_names import names_in_files
from detector.data.formats.data_files import from_darknet, from_yaml
from detector.data.formats.folders import from_label_files
from detector.data.formats.foreign import refuse_foreign
from detector.data.formats.image_lists import add_yolo_splits, is_image_list
from detector.data.formats.mot import from_mot
from detector.data.formats.sources import CocoSource, Layout
from detector.data.formats.split_names import UNSPLIT, file_split, folder_split, settle
from detector.data.formats.text import contains
from detector.data.formats.walk import files_in, is_image, is_visible
from detector.errors import UserError, some
from detector.runtime.files import existing

# The first patterns that match decide. Roboflow, COCO and CVAT, Label Studio, FiftyOne, then Ultralytics:
_KNOWN_NAMES = (
    ("_annotations.coco.json", "*/_annotations.coco.json"),
    ("annotations/instances*.json", "*/annotations/instances*.json"),
    ("result.json", "*/result.json"),
    ("labels.json", "*/labels.json"),
    ("data.yaml", "data.yml", "dataset.yaml"),
)
# Under other names, a file counts only if it looks the part.
_OTHER_JSON = "annotations/*.json", "*.json", "*/*.json", "*/[aA]nnotations/*.json"
_COCO = rb'"images"\s*:\s*\['
_OTHER_NAMES = (
    *(((pattern,), _COCO) for pattern in _OTHER_JSON),
    (("*.yaml", "*.yml"), rb"(?m)(^|\xbf|\")(train|val|valid|validation|test|names|nc)\"?\s*:"),
    (("*.data", "*/*.data"), rb"(?m)^\s*(train|valid)\s*="),
)


def find_splits(data: str | Path) -> tuple[Path, Layout]:
    """The data set's path, and its splits with `train` first."""
    path = demo_folder(str(data)) if str(data) in DEMOS else existing(data, "The data set")
    layout = _from_folder(path) if path.is_dir() else _from_file(path)
    order = sorted(layout.sources, key=lambda name: (name != "train", name != "val", name))
    return path, Layout({name: layout.sources[name] for name in order}, layout.problems)


def describing_files(folder: Path) -> list[Path]:
    """The annotation files, or the one file that describes the splits, that a folder is opened by."""
    own = folder / "data.yaml"
    if own.is_file() and any(isinstance(read_yaml(own).get(key), dict) for key in ("train", "val")):
        return [own]  # ours, and it may state a box format, so it comes before any guess
    for patterns in _KNOWN_NAMES:
        if files := _matching(folder, *patterns):
            return files
    for others, sign in _OTHER_NAMES:
        if files := [file for file in _matching(folder, *others) if contains(file, sign)]:
            return files
    return []


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if is_visible(file.name)})


def _from_file(path: Path) -> Layout:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return from_yaml(path)
    if suffix == ".data":
        return from_darknet(path)
    if is_image_list(path):
        layout = Layout()
        add_yolo_splits(layout, path, {file_split(path): [path]}, names_in_files(files_in([path.parent])))
        return layout
    if not contains(path, _COCO):
        if is_image(path) or voc.is_voc(path) or labelme.is_labelme(path) or yolo.is_label_file(path):
            raise UserError(f"{path} is for one image only. Pass the folder that holds all the images and labels.")
        refuse_foreign([path])
    return Layout({file_split(path): CocoSource(path)})


def _from_folder(folder: Path) -> Layout:
    if files := describing_files(folder):
        layout = _from_file(files[0]) if len(files) == 1 else _from_annotation_files(folder, files)
        _report_other_files(folder, files[0], layout)
        return layout
    entries = [entry for entry in folder.iterdir() if is_visible(entry.name)]
    wraps = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    if wraps and not folder_split(entries[0].name):  # as unpacking an archive leaves it
        return _from_folder(entries[0])
    if found := from_mot(folder) or from_label_files(folder):
        return found
    if len(damaged := _matching(folder, *_OTHER_JSON)) == 1:  # reading it says what is wrong with it
        return _from_file(damaged[0])
    raise UserError(
        f"{folder} holds no annotations in COCO's, YOLO's, Pascal VOC's or labelme's format. Masks, and folders named "
        "by class, give no boxes. Pass the annotation file or a data YAML as --data."
    )


def _report_other_files(folder: Path, chosen: Path, layout: Layout) -> None:
    read = [chosen] if chosen.suffix != ".json" else []
    read += [source.annotations for source in layout.sources.values() if isinstance(source, CocoSource)]
    others = {file for patterns, sign in _OTHER_NAMES for file in _matching(folder, *patterns) if contains(file, sign)}
    message, advice = "further annotation files, not read", "Pass one as --data, or name the splits in a data YAML."
    layout.findings().add("unused_label_file", message, sorted(others - set(read)), advice=advice)


def _from_annotation_files(folder: Path, files: list[Path]) -> Layout:
    by_split = defaultdict(list)
    for file in files:
        by_split[file_split(file)].append(file)
    names = settle(by_split)
    if files[0].suffix != ".json" or UNSPLIT in names or any(len(by_split[own]) > 1 for own in names):
        raise UserError(
            f"{folder} holds {some([file.relative_to(folder) for file in files], 6)}, and their names do not "
            "tell which split each is. Pass one of them as --data, or name the splits in a data YAML: "
            "`train: {annotations: FILE, images: FOLDER}`, and the same for `val`."
        )
    return Layout({name: CocoSource(by_split[own][0]) for own, name in names.items()})
