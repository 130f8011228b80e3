"""However a study's runs are shared out or cut short, it ends with the same figures."""

import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import detector
from tests.support import flags, run, study

# The command, without the exports that take most of a tiny study's time.
ABLATE = """
import sys
from detector.commands import ablate
from detector.cli import main
ablate.measure_variants = lambda planned: ({}, [])
sys.exit(main(["ablate", *sys.argv[1:]]))
"""


def figures(report):
    return [(row.ap, row.interval, row.interval_with_images) for row in report.variants]


@pytest.fixture
def settings(settings, no_extras):
    return settings | {"study": study(base={}, other={"attention": {"out3": "eca"}}), "epochs": 2}


def test_two_processes_share_a_study_and_one_is_killed(settings, cli):
    command = [sys.executable, "-c", ABLATE, *flags(**settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child, ThreadPoolExecutor() as pool:
        assert any(line.startswith("Run 2 of 4") for line in child.stderr)
        assert any(line.startswith("Epoch 1/") for line in child.stderr)
        child.send_signal(signal.SIGSTOP)  # it keeps its claim

        def kill_once_the_rest_is_done():
            deadline = time.monotonic() + 200
            while len(list(Path("out").glob("runs/*/*/result.json"))) < 3 and time.monotonic() < deadline:
                time.sleep(0.2)
            child.kill()

        pool.submit(kill_once_the_rest_is_done)
        shared = cli("ablate", *flags(**settings))
    assert shared.status == 0 and "Waiting for another process: other, seed 0" in shared.err
    assert figures(detector.ablate(**settings)) == figures(detector.ablate(**settings | {"out": "alone"}))


def test_runs_side_by_side(settings):
    settings |= {"seeds": 1, "epochs": 1}
    report = detector.ablate(**settings | {"device": "cpu,cpu"})
    assert not report.failures and figures(report) == figures(detector.ablate(**settings | {"out": "alone"}))


def slurm_is_up():
    return (
        bool(shutil.which("sinfo")) and "up" in subprocess.getoutput("timeout 5 sinfo --noheader --format=%a").split()
    )


@pytest.mark.skipif(not slurm_is_up(), reason="there is no running Slurm")
def test_slurm_with_one_job_requeued_and_one_cancelled(settings):
    def disturb():
        for action in (["scontrol", "requeue"], ["scancel"]):
            while not (job := next((job for job in training() if job not in disturbed), None)):
                assert not done.done()
                time.sleep(0.1)
            disturbed.append(job)
            run([*action, job])

    def training():
        logs = [path for path in Path("out/slurm").glob("*.err") if "Epoch 1/" in path.read_text()]
        running = run(["squeue", "--me", "--noheader", "--states=R", "--format=%i"]).stdout.split()
        return [job for path in logs if (job := re.match(r"\d+", path.name)[0]) in running]

    settings |= {"epochs": 6}
    disturbed = []
    with ThreadPoolExecutor() as pool:
        done = pool.submit(detector.ablate, **settings, executor="slurm")
        disturb()
    assert not done.result().failures
    assert figures(done.result()) == figures(detector.ablate(**settings | {"out": "alone"}))


def test_slurm_mistakes(cli, settings, monkeypatch):
    assert cli("ablate", *flags(**settings), "--slurm", "time=5").refused("--executor slurm")
    monkeypatch.setenv("PATH", "")
    assert cli("ablate", *flags(**settings), "--executor", "slurm").refused("sbatch")
