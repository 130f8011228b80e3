"""On Windows, a virus scanner holds each new file for a moment."""

import errno
import os
from collections import Counter
from pathlib import Path

import pytest

from detector.runtime import files
from tests.inference.helpers import ONNX, picture


@pytest.fixture
def scanner(monkeypatch):
    """Denies the first tries to rename each file, and every try to remove a claim."""
    monkeypatch.setattr(files, "RETRY_PAUSES", (0, 0, 0))
    tries = Counter()
    replace = os.replace
    unlink = Path.unlink

    def deny(path):
        raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))

    def hold_for(denials):
        def held_replace(source, target):
            tries[source] += 1
            return deny(source) if tries[source] <= denials else replace(source, target)

        monkeypatch.setattr(os, "replace", held_replace)
        monkeypatch.setattr(Path, "unlink", lambda path, **_: (deny if path.suffix == ".claim" else unlink)(path))
        return tries

    return hold_for


def test_a_file_that_is_held_for_a_moment_is_still_written(scanner, cli):
    picture("a.png")
    tries = scanner(3)
    assert cli("predict", "--weights", ONNX, "--source", "a.png", "--out", "out").status == 0
    assert Path("out/a.png").is_file()
    assert Path("out/predictions.jsonl").is_file()
    assert list(tries.values()) == [4, 4]


def test_a_file_that_stays_held_is_named_and_kept(scanner):
    files.write(Path("a.txt"), "first")
    scanner(4)
    with pytest.raises(PermissionError, match=r"a\.txt"):
        files.write(Path("a.txt"), "second")
    assert Path("a.txt").read_text() == "first"
