import json
import math
import shutil
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.text import Text

import detector
from benchmarks.search import simulate
from detector.ablation import duration, jobs, outputs
from detector.ablation.search import candidates, estimate, report
from detector.ablation.search.rounds import Rounds
from detector.ablation.search.screening import Screening, make_schedule
from detector.config.settings import SearchSettings
from detector.data.splitting.hold_out import hold_out_of_train, open_for_training
from detector.model.spec import read_spec
from detector.runtime.timing import Timing
from detector.stored.checkpoint import load_checkpoint
from detector.training.step import Step
from tests.support import ANNOTATIONS, MINI, edit_json, flags

MILLISECONDS = {"se": 0.5, "eca": 0.2, "simam": 0.4, "cbam": 5.0}


def test_simulated_searches_seldom_invent_a_gain_and_mostly_find_a_real_one():
    assert Counter(simulate(seed, gain=0) for seed in range(150))["better, wrongly"] <= 9
    assert Counter(simulate(seed, gain=0.03) for seed in range(100))["better, with that one alone"] >= 70


@pytest.mark.parametrize("seed", range(30))
def test_any_screening_keeps_to_its_runs_and_its_budget_and_tries_every_candidate(seed):
    random = np.random.default_rng(seed)
    runs, count = int(random.integers(8, 80)), int(random.integers(1, 100))
    nodes = [str(node) for node in random.integers(6, size=count)]
    too_slow = set(random.permutation(count)[: count // 3].tolist())
    schedule = make_schedule(runs, count)
    screening = Screening(nodes, random.uniform(0, 1, count).tolist(), schedule, seed)
    tried = []

    def score_round(placements, _):
        tried.extend(placements)
        return [math.nan if random.random() < 0.1 else random.normal(0.4, 0.01) for _ in placements]

    winner = screening.choose(score_round, fits=too_slow.isdisjoint)
    assert len(tried) + 2 * schedule.confirming_seeds <= runs
    assert count <= schedule.finalists or set().union(*tried) == set(range(count))
    assert too_slow.isdisjoint(winner) and screening.cost(winner) <= 1
    assert len({nodes[candidate] for candidate in winner}) == len(winner)


def test_noise_in_the_timing_of_cheap_blocks_changes_no_run():
    def tried(costs):
        screening = Screening([f"node{number % 5}" for number in range(40)], costs, make_schedule(36, 40), seed=0)
        screening.choose(lambda placements, _: [0.4 + sum(each) % 7 / 100 for each in placements], lambda _: True)
        return screening.trials

    first, second = np.random.default_rng(0).uniform(0.01, 0.05, (2, 40)).tolist()
    assert tried(first) == tried(second)


def test_two_gains_that_add_up_are_returned_together():
    screening = Screening([f"node{number % 4}" for number in range(20)], [0.3] * 20, make_schedule(36, 20), seed=0)
    gains = {1: 0.03, 6: 0.03}
    winner = screening.choose(lambda packs, _: [sum(gains.get(c, 0) for c in pack) for pack in packs], lambda _: True)
    assert winner == (1, 6)


def pruned_search(seed, gain_of, noise, count=84):
    """The winner among light candidates on six nodes."""
    random = np.random.default_rng(seed)
    screening = Screening(
        [f"node{number % 6}" for number in range(count)], [0.1] * count, make_schedule(36, count), seed
    )
    winner = screening.choose(
        lambda packs, _: [0.37 + gain_of(pack) + random.normal(0, noise) for pack in packs], lambda _: True
    )
    assert screening.runs <= screening.schedule.screening_runs
    return winner


def test_blocks_that_do_the_same_job_are_not_returned_together():
    strengths = np.random.default_rng(0).uniform(0, 0.1, 84)
    strengths[[3, 20, 47]] = 0.95

    def gain_of(placement):
        return 0.62 * (1 - np.prod(1 - strengths[list(placement)]))

    winners = [pruned_search(seed, gain_of, noise=0.02) for seed in range(20)]
    assert max(map(len, winners)) <= 2
    assert min(map(gain_of, winners)) > 0.5


def test_pruning_keeps_two_real_gains_and_drops_the_rest():
    winners = [
        pruned_search(seed, lambda pack: 0.06 * len({3, 20} & {*pack}), noise=0.01, count=42) for seed in range(20)
    ]
    assert winners.count((3, 20)) >= 16


def test_asking_for_a_usual_pack_changes_no_run():
    first, second = (Screening(list("abcd" * 10), [0.1] * 40, make_schedule(36, 40), seed=0) for _ in range(2))
    assert len(first.usual_pack()) == 4
    for screening in (first, second):
        screening.choose(lambda packs, _: [sum(pack) / 1000 for pack in packs], lambda _: True)
    assert first.trials == second.trials


@pytest.mark.parametrize(("lanes", "waves", "around"), [(1, (18, 8, 10), 1.5), (4, (5, 2, 3), 8.5)])
def test_the_estimate_counts_packs_processes_and_idle_lanes(monkeypatch, quick, lanes, waves, around):
    asked = {"data": quick["data"], "model": MINI, "device": "cpu", "epochs": 6, "imgsz": 64, "budget": 2}
    rounds = Rounds(SearchSettings(**asked, runs_per_device=lanes))
    monkeypatch.setattr(Rounds, "screening_fraction", 0.5)
    monkeypatch.setattr(
        estimate,
        "seconds_when_shared",
        lambda setup, *_: (60 if setup.model.architecture.spec.attention else 100) / lanes,
    )
    pack = [candidates.Candidate("p3", "se"), candidates.Candidate("p4", "se")]
    seconds = estimate.search_seconds(rounds, make_schedule(36, 84), pack, Timing(10, 10))
    assert seconds == pytest.approx(np.dot(waves, np.array([60, 55, 105]) + around) + 4 * (5 + 2) + 4)


def test_a_folder_of_one_split_still_spares_a_fifth_to_choose_on(learnt):
    dataset = open_for_training(learnt.data / "train")
    train, val = (set(split.images.files) for split in hold_out_of_train(dataset).splits.values())
    assert train | val == set(dataset.splits["train"].images.files) and not train & val and 10 < len(val) < 35


def with_timings(monkeypatch, spread=1.0, slowdown=1.0):
    def time_blocks(_, listed):
        blocks = [slowdown * MILLISECONDS[kind] for _, kind in listed]
        return Timing(10.0, 10.0 * spread), [Timing(ms, ms * spread) for ms in blocks]

    files = [Timing(10.0, 10.0 * spread), Timing(10.6, 10.6 * spread)]
    monkeypatch.setattr(candidates.Timer, "_time_blocks", time_blocks)
    monkeypatch.setattr(candidates, "time_files", lambda *_: files)


@pytest.fixture
def search(quick, monkeypatch):
    """With made-up timings, and without pictures."""
    with_timings(monkeypatch)
    monkeypatch.setattr(candidates.Timer, "_file", lambda *_: b"")
    monkeypatch.setattr(outputs, "render", lambda *_, **__: b"")
    monkeypatch.setattr("detector.training.run.plot_curves", lambda *_: b"")
    del quick["seeds"]
    return quick | {"budget": 1.2, "kinds": list(MILLISECONDS), "nodes": ["p3", "p4"], "runs": 10}


def with_scores(monkeypatch, gain_of):
    """The runs are real, and their AP is made up from their network and their data. Returns what was scored."""
    score, scored = jobs._score, []

    def made_up(job, data):
        split, _ = data.scored(job.fold)
        scored.append((job.variant, job.seed, {Path(file).parent.name for file in split.images.files}))
        return score(job, data) | {"ap": 0.3 + gain_of(job) + 1e-4 * len(job.variant) * (job.seed % 2)}

    monkeypatch.setattr(jobs, "_score", made_up)
    return scored


def test_a_search_chooses_on_train_and_confirms_on_fresh_seeds(search, monkeypatch):
    scored = with_scores(monkeypatch, lambda job: 0.2 * ("eca on p4" in job.variant))
    result = detector.search(**search | {"runs": 14})
    assert (result.attention, result.verdict, result.latency_ratio) == ({"p4": "eca"}, "better", 1.06)
    assert result.interval[0] < result.delta == pytest.approx(0.2, abs=0.001) and result.runs == len(scored) <= 14
    screening, confirming = scored[:-4], scored[-4:]
    assert {folder for *_, folders in screening for folder in folders} == {"train"}
    assert {folder for *_, folders in confirming for folder in folders} == {"valid"}
    assert {seed for _, seed, _ in screening}.isdisjoint(seed for _, seed, _ in confirming)
    assert not any("cbam" in name for name, *_ in scored)
    assert read_spec(result.model).attention == {"p4": {"type": "eca"}}
    assert load_checkpoint(result.weights).architecture.spec == read_spec(result.model)
    assert json.loads(Path("out/search.json").read_text())["attention"] == {"p4": "eca"}


def test_a_search_does_not_warn_of_the_cost_of_blocks_that_it_has_timed(cli, search, monkeypatch):
    monkeypatch.setitem(MILLISECONDS, "psa", 0.5)
    searched = cli("search", *flags(**search | {"kinds": "psa", "nodes": "p4", "runs": 8}))
    assert "psa on p4" in searched.err and "Dense attention" not in searched.err
    assert "Dense attention" in cli("info", "--model", MINI, "--attention", "p4=psa", "--latency", "false").err


def test_a_gain_that_is_only_luck_in_the_screening_is_not_returned(search, monkeypatch):
    with_scores(monkeypatch, lambda job: 0.2 * ("eca on p4" in job.variant and job.seed > 100))
    result = detector.search(**search | {"kinds": ["eca"], "runs": 8})
    assert (result.attention, result.winner, result.verdict, result.latency_ratio) == ({}, {"p4": "eca"}, "unclear", 1)
    assert not load_checkpoint(result.weights).architecture.spec.attention
    assert "is ruled out" in result.page.read_text()


def test_a_stopped_search_ends_like_an_unbroken_one_though_the_machine_has_slowed(cli, search, monkeypatch):
    kinds = search.pop("kinds")
    arguments = ["search", "--kinds", *kinds, "--nodes", *search.pop("nodes"), "--json"]
    whole = cli(*arguments, *flags(**search | {"out": "whole"})).json
    step, calls = Step.__call__, iter(range(1000))
    with monkeypatch.context() as patch:
        patch.setattr(Step, "__call__", lambda *call: step(*call) if next(calls) < 13 else signal.raise_signal(15))
        assert cli(*arguments, *flags(**search)).status == 143
    with_timings(monkeypatch, slowdown=50)
    resumed = cli(*arguments, *flags(**search)).json
    assert Path(resumed["weights"]).read_bytes() == Path(whole["weights"]).read_bytes()
    assert {key for key in whole if whole[key] != resumed[key]} == {"model", "weights", "page"}


def test_a_search_that_learnt_nothing_gives_no_verdict(cli, search):
    searched = cli("search", *flags(**search | {"kinds": "eca", "nodes": "p4", "runs": 8}))
    assert "No verdict: every confirming run scores about 0" in searched.out
    assert "ruled out" not in searched.out + Path("out/report.html").read_text()
    assert json.loads(Path("out/search.json").read_text())["verdict"] is None


def test_noisy_timings_drop_no_candidate_and_prove_no_fit(search, monkeypatch):
    with_timings(monkeypatch, spread=3)
    with_scores(monkeypatch, lambda job: 0.2 * ("cbam" in job.variant))
    result = detector.search(**search | {"kinds": ["cbam"], "nodes": ["p4"], "runs": 8})
    assert result.candidates[0].latency_ratio == 1.5
    assert result.attention == {"p4": "cbam"}
    assert result.winner_latency_range == pytest.approx((1.06 / 3, 1.06 * 3))
    assert "do not prove that it fits" in result.page.read_text()
    assert "busy machine" in result.page.read_text()


def test_a_timing_that_was_refused_is_measured_again(search, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(detector.UserError, match="busy machine"):
        patch.setattr(candidates.Timer, "_time_blocks", lambda *_: (Timing(25, 60), []))
        detector.search(**search | {"budget": "10.1ms"})
    assert detector.search(**search | {"budget": "10.1ms"}).baseline_latency_ms == 10


@pytest.fixture
def other_data(data):
    copy = shutil.copytree(data, "other")
    edit_json(Path(copy, "train", ANNOTATIONS), lambda coco: coco["annotations"].pop())
    return copy


def test_each_search_has_its_own_default_folder(search, other_data):
    del search["out"]
    search["budget"] = "10.1ms"
    first = detector.search(**search)
    weights = first.weights.read_bytes()
    second = detector.search(**search | {"data": other_data})
    assert (first.page.parent.name, second.page.parent.name) == ("search", "search2")
    assert first.weights.read_bytes() == weights != second.weights.read_bytes()
    assert detector.search(**search | {"data": Path(other_data).absolute(), "workers": 0}) == replace(
        second, data=str(Path(other_data).absolute())
    )
    assert detector.search(**search) == first
    assert not Path("runs/search/earlier").exists()


def test_a_search_takes_several_sources(search, other_data):
    result = detector.search(**search | {"data": [search["data"], other_data], "budget": "10.1ms"})
    assert result.data == f"{search['data']} {other_data}"


def test_a_named_folder_keeps_the_results_of_another_search(search, other_data):
    search["budget"] = "10.1ms"
    first = detector.search(**search)
    results = {file.name: file.read_bytes() for file in (first.weights, first.model, first.page)}
    second = detector.search(**search | {"data": other_data})
    assert second.weights.read_bytes() != results[first.weights.name]
    assert {name: Path("out/earlier", name).read_bytes() for name in results} == results


def test_budgets(cli, search):
    assert detector.search(**search | {"budget": "10.1ms"}).runs == 1
    assert "no candidate fits" in Path("out/report.html").read_text()
    with pytest.raises(detector.UserError, match=r"takes 10\.0 to 10\.0 ms"):
        detector.search(**search | {"budget": "9ms"})
    for budget in ("0.9", "fast", "nan", "-3ms"):
        assert cli("search", "--data", search["data"], f"--budget={budget}").refused("1.15", "20ms")
    assert cli("search", *flags(data=search["data"], model=MINI, budget=2, kinds="cbma")).refused("'cbam'")
    assert not Path("runs").exists()


def test_a_real_search_times_its_blocks_and_drops_a_plugin_that_cannot_be_exported(quick, monkeypatch):
    @detector.register_attention("mine")
    class Mine(detector.Attention):
        def __init__(self, site):
            super().__init__()

        def forward(self, x, source):
            return x if x.sum() > 0 else -x

    del quick["seeds"]
    result = detector.search(budget=50, kinds=["mine", "se"], nodes=["p3"], runs=8, **quick)
    mine, se = result.candidates
    assert "exported" in mine.dropped and 1 < se.latency_ratio < 50 and result.winner == {"p3": "se"}
    assert result.baseline_latency_ms > 0 and Path("out/places.pdf").read_bytes().startswith(b"%PDF")


def test_dense_attention_that_outweighs_the_network_is_never_run_in_onnx_runtime(quick, monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(candidates, "_onnx_call", lambda layer, inputs: opened.append(inputs["x"].shape[2]) or int)
    monkeypatch.setattr(candidates.Timer, "_file", lambda *_: b"")
    monkeypatch.setattr(candidates, "open_session", lambda *_, **__: SimpleNamespace(run=lambda *_: None))
    monkeypatch.setattr(candidates, "make_feed", lambda *_: {})
    rounds = Rounds(SearchSettings(data=quick["data"], model=MINI, imgsz=640, budget=2, out=tmp_path))
    timer = candidates.Timer(rounds.baseline, rounds.folder)
    _, (fine, coarse) = timer._time_blocks([candidates.Candidate("p3", "psa"), candidates.Candidate("p5", "psa")])
    assert "more operations" in fine and coarse.ms >= 0 and opened == [20]


@pytest.mark.parametrize(
    ("threads", "gigabytes", "changes", "runs"),
    [
        (2, 16, {}, 2),
        (16, 64, {}, 4),
        (1, 16, {}, 1),
        (16, 2, {}, 1),
        (2, 16, {"runs_per_device": 1}, 1),
        (2, 16, {"epochs": 1, "imgsz": 64}, 1),
    ],
)
def test_long_runs_share_a_cpu_as_far_as_its_cores_and_memory_go(quick, monkeypatch, threads, gigabytes, changes, runs):
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=gigabytes * 1e9))
    asked = {"data": quick["data"], "model": MINI, "device": "cpu", "imgsz": 320, "epochs": 3000, "budget": 2} | changes
    assert Rounds(SearchSettings(**asked)).settings.runs_per_device == runs


def test_runs_that_share_a_cpu_are_estimated_on_their_share_of_its_cores(monkeypatch):
    threads = [8]
    monkeypatch.setattr("torch.get_num_threads", lambda: threads[-1])
    monkeypatch.setattr("torch.set_num_threads", threads.append)
    monkeypatch.setattr(duration, "estimate_seconds", lambda *_: {8: 30, 2: 60}[threads[-1]])
    assert [duration.seconds_when_shared(None, ["cpu"], runs) for runs in (4, 1)] == [15, 30]


def test_flat_images_are_not_counted_as_squares_when_runs_share_a_cpu(monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=12e9))
    asked = {"data": "demo-context", "model": "plain", "device": "cpu", "imgsz": 768, "batch": 8, "budget": 2}
    assert Rounds(SearchSettings(**asked, mosaic=0)).settings.runs_per_device == 2
    assert Rounds(SearchSettings(**asked, mosaic=1)).settings.runs_per_device == 1


def test_the_names_of_candidates_that_tie_do_not_cover_each_other():
    rows = [detector.CandidateResult(f"p{number}", "se", latency_ratio=1.01, effect=0.02) for number in range(5)]
    figure = report.plot_budget(SimpleNamespace(candidates=rows, baseline_latency_ms=10, budget=1.2, interval=None))
    figure.draw_without_rendering()
    boxes = [Text.get_window_extent(name) for name in figure.axes[0].texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5
    assert all(figure.bbox.contains(*box.max) for box in boxes)
