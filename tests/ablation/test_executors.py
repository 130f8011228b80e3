"""However a study's runs are shared out or cut short, it ends with the same figures."""

import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import detector
from detector.ablation import executors
from tests.support import command, flags, run, study


def figures(report):
    return [(row.ap, row.interval, row.interval_with_images) for row in report.variants]


@pytest.fixture
def settings(settings, no_extras):
    return settings | {"study": study(base={}, other={"attention": {"out3": "eca"}}), "epochs": 2}


def test_two_processes_share_a_study_and_one_is_killed(settings, cli):
    arguments = command("ablate", *flags(**settings))
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as child, ThreadPoolExecutor() as pool:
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

    def stop_the_study(workers, child, *_):
        children.append(child)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        child.wait()
        return ""

    monkeypatch.setattr(executors._Workers, "_attend", stop_the_study)
    monkeypatch.setattr("detector.ablation.run.announce", lambda *_: None)
    stopped = cli("ablate", *flags(study=study(base={}, other={}), **quick | {"device": "cpu,cpu"}))
    assert stopped.status == 143 and "the same command" in stopped.err and "failed" not in stopped.err
    assert [child.returncode for child in children] == [-signal.SIGKILL]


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
