"""A zip file is read as its folder would be, within limits."""

import stat
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from detector.data.dataset import open_dataset
from detector.runtime import limits
from tests.data.writers import BOX, batch, boxes_of, zipped


def unpacked_files():
    return [file for file in Path(".cache").rglob("*") if file.is_file() and file.name != ".lock"]


@pytest.fixture
def archive():
    return zipped(batch("set", {"a": [BOX]}, "yolo"))


def test_a_zip_is_unpacked_once_wherever_it_moves(archive):
    first = open_dataset(archive).splits["train"].images.files[0]
    written = Path(first).stat().st_mtime_ns
    Path("moved").mkdir()
    moved = Path(archive).rename("moved/set.zip")
    assert open_dataset(moved).splits["train"].images.files[0] == first
    assert Path(first).stat().st_mtime_ns == written


def test_a_file_that_left_the_cache_is_unpacked_again(archive):
    open_dataset(archive)
    next(Path(".cache").rglob("a.txt")).unlink()
    assert boxes_of(archive) == {"train": {"a": [BOX]}}


def test_a_zip_with_new_labels_is_not_taken_for_the_old_one(archive):
    open_dataset(archive)
    cat = ("cat", *BOX[1:])
    assert boxes_of(zipped(batch("set", {"a": [cat]}, "yolo"))) == {"train": {"a": [cat]}}


def test_zips_from_windows_and_macos_are_read():
    batch("set", {"é": [BOX]}, "yolo")
    with ZipFile("set.zip", "w") as packed:
        for file in Path("set").rglob("*.*"):
            packed.writestr("\\".join(file.parts).replace("é", "??"), file.read_bytes())
        packed.writestr("__MACOSX/set/._data.yaml", "x")
    Path("set.zip").write_bytes(Path("set.zip").read_bytes().replace(b"??.", "é.".encode()))
    assert boxes_of("set.zip") == {"train": {"é": [BOX]}}


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "/out.txt", "C:/out.txt"])
def test_a_path_outside_the_folder_is_refused(cli, archive, name):
    with ZipFile(archive, "a") as packed:
        packed.writestr(name, "x")
    assert cli("check", "--data", archive).refused("outside its own folder")
    assert unpacked_files() == []


def test_a_link_is_refused(cli, archive):
    link = ZipInfo("more")
    link.external_attr = stat.S_IFLNK << 16
    with ZipFile(archive, "a") as packed:
        packed.writestr(link, "..")
    assert cli("check", "--data", archive).refused("has a link")


@pytest.mark.parametrize(
    ("limit", "words"),
    [("ZIP_ANY_RATIO_BYTES", "too large"), ("ZIP_BYTES", "too large"), ("ZIP_FILES", "past the limit of 3")],
)
def test_a_zip_past_a_limit_is_refused(cli, archive, monkeypatch, limit, words):
    with ZipFile(archive, "a", ZIP_DEFLATED) as packed:
        packed.writestr("zeros.bin", bytes(2**23))
    monkeypatch.setattr(limits, limit, 3)
    assert cli("check", "--data", archive).refused(words)
    assert unpacked_files() == []


@pytest.mark.parametrize(
    "spoil",
    [lambda whole: whole[:-30], lambda whole: b"", lambda whole: whole[:5000] + bytes(50) + whole[5050:]],
    ids=["cut off", "empty", "damaged"],
)
def test_a_broken_zip_is_refused_in_one_line(cli, archive, spoil):
    Path(archive).write_bytes(spoil(Path(archive).read_bytes()))
    result = cli("check", "--data", archive)
    assert result.refused("cut off or damaged")
    assert result.err.count("\n") == 1
    assert unpacked_files() == []
