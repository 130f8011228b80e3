"""A file is replaced only if it is an unedited output of the same kind."""

import os
import random
import sys
from pathlib import Path

import pytest

from detector.errors import UserError
from detector.runtime.outputs import OutputFolder, OutputKind
from tests.support import run


@pytest.mark.parametrize("seed", range(10))
def test_no_sequence_of_writes_and_failures_loses_what_a_user_wrote(seed):
    choose = random.Random(seed).choice
    out, expected, edited = Path("out"), {}, set()
    (out / "labels").mkdir(parents=True)
    for step in range(40):
        name, folder = choose(["a.txt", "b.txt", "labels/a.txt"]), OutputFolder(out, OutputKind.SCORES)
        match choose(["ours", "ours", "ours", "failure", "user", "remove"]):
            case "user":
                expected[name] = f"user {step:02}"  # as long as ours
                (out / name).write_text(expected[name])
                edited.add(name)
            case "remove":
                folder.remove(name)
                if name not in edited:
                    expected.pop(name, None)
            case "failure":
                with pytest.raises((UserError, ZeroDivisionError)), folder.replacing(name) as partial:
                    partial.write_text("half")
                    raise ZeroDivisionError
            case "ours":
                name = folder.free_name(name)
                assert name not in edited
                expected[name] = f"ours {step:02}"
                folder.write(name, expected[name])
        assert {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("*.txt")} == expected


def test_a_file_that_a_user_edits_during_the_work_is_kept():
    folder = OutputFolder(Path(), OutputKind.SCORES)
    folder.write("a.txt", "ours")
    with pytest.raises(UserError, match=r"a\.txt"), folder.replacing("a.txt") as partial:
        partial.write_text("newer")
        Path("a.txt").write_text("mine")
    assert Path("a.txt").read_text() == "mine"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux can restrict a process to one core")
def test_cores_are_those_that_the_process_may_use():
    script = """import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from detector.runtime.cores import usable_cores
print(usable_cores())"""
    assert run([sys.executable, "-c", script]).stdout == "1\n"
