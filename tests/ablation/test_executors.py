"""However a study's runs are shared out or cut short, it ends with the same figures."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import detector
from detector.ablation import executors
from tests.support import flags, run, study


def figures(report):
    return [(row.ap, row.interval, row.interval_with_images) for row in report.variants]


@pytest.fixture
def settings(settings, no_extras):
    return settings | {"study": study(base={}, other={"attention": {"out3": "eca"}}), "epochs": 2}


# This process stops itself in its second run, after one epoch, and so keeps its claim on that run.
STOPS_ITSELF = """
import itertools, signal, sys
from detector.cli import main
from detector.stored.runs import RunFolder
write, epochs = RunFolder.write_progress, itertools.count(1)
def write_and_stop(*arguments):
    write(*arguments)
    if next(epochs) == 3:
        signal.raise_signal(signal.SIGSTOP)
RunFolder.write_progress = write_and_stop
main(sys.argv[1:])
"""


def test_two_processes_share_a_study_and_one_is_killed(settings, cli, monkeypatch):
    run_job = executors.run_job

    def kill_when_waited_for(job, data, wait):
        if wait:
            child.kill()
        return run_job(job, data, wait)

    monkeypatch.setattr(executors, "run_job", kill_when_waited_for)
    with subprocess.Popen([sys.executable, "-c", STOPS_ITSELF, "ablate", *flags(**settings)]) as child:
        try:
            assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            shared = cli("ablate", *flags(**settings))
        finally:
            child.kill()
    assert shared.status == 0
    assert "Waiting for another process: other, seed 0" in shared.err
    assert figures(detector.ablate(**settings)) == figures(detector.ablate(**settings | {"out": "alone"}))


def test_side_by_side_the_runs_of_a_pair_share_a_device(quick, no_extras, monkeypatch):
    """The processes themselves are tested with the plugins."""
    devices = {}
    both_at_work = threading.Barrier(2, timeout=60)

    def pretend(workers, job, wait):
        devices[job.variant, job.seed] = job.settings.device
        both_at_work.wait()
        raise detector.RunError("Only pretended.")

    monkeypatch.setattr(executors._Workers, "run", pretend)
    monkeypatch.setattr("detector.ablation.run.choose_devices", lambda _: ["cpu:0", "cpu:1"])
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    report = detector.ablate(study=study(base={}, other={}), **quick | {"seeds": 2})
    assert devices == {(variant, seed): f"cpu:{seed}" for variant in ("base", "other") for seed in (0, 1)}
    assert [failure.message for failure in report.failures] == ["Only pretended."] * 4


def test_stopping_a_study_ends_its_workers(cli, quick, monkeypatch):
    children = []
    main_thread = threading.main_thread().ident
    both_started = threading.Barrier(2, action=lambda: signal.pthread_kill(main_thread, signal.SIGTERM), timeout=60)

    def stop_the_study(workers, child, *_):
        children.append(child)
        both_started.wait()
        child.wait()
        return ""

    monkeypatch.setattr(executors._Workers, "_attend", stop_the_study)
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    stopped = cli("ablate", *flags(study=study(base={}, other={}), **quick | {"device": "cpu,cpu"}))
    assert stopped.status == 143
    assert "the same command" in stopped.err
    assert "failed" not in stopped.err
    assert [child.returncode for child in children] == [-signal.SIGKILL] * 2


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


def test_several_runs_share_each_device(quick, no_extras, monkeypatch):
    devices = []
    all_at_work = threading.Barrier(4, timeout=60)

    def pretend(workers, job, wait):
        devices.append((job.seed, job.settings.device))
        all_at_work.wait()
        raise detector.RunError("Only pretended.")

    monkeypatch.setattr(executors._Workers, "run", pretend)
    monkeypatch.setattr("detector.ablation.run.choose_devices", lambda _: ["cpu:0", "cpu:1"])
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    report = detector.ablate(study=study(base={}, other={}), runs_per_device=2, **quick | {"seeds": 2})
    assert sorted(devices) == [(0, "cpu:0"), (0, "cpu:0"), (1, "cpu:1"), (1, "cpu:1")]
    assert [failure.message for failure in report.failures] == ["Only pretended."] * 4
