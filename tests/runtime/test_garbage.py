"""The command line may tune the garbage collector of its own process, and never that of a caller."""

import gc
import subprocess
import sys

SCRIPT = """
import gc, sys
from detector.cli import main
before = gc.get_threshold()
sys.argv = ["detector", "train"]
main()
print(gc.get_threshold()[2] > before[2])
"""


def test_our_own_process_makes_fewer_full_collections():
    finished = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert finished.stdout.strip() == "True"


def test_a_callers_collector_is_left_alone(cli):
    before = gc.get_threshold()
    assert cli("train").status == 2
    assert gc.get_threshold() == before
