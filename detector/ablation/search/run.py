"""Run a search in its folder: time the candidates, screen those that fit, confirm the best, and report."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detector.ablation.analysis import Analysis
from detector.ablation.duration import describe_duration, seconds_when_shared
from detector.ablation.jobs import is_done
from detector.ablation.plan import Planned
from detector.ablation.search import report
from detector.ablation.search.candidates import Candidate, Timer, list_candidates
from detector.ablation.search.results import CandidateResult, Searched
from detector.ablation.search.rounds import NO_ATTENTION, Rounds, name_of
from detector.ablation.search.screening import Placement, Schedule, Screening, make_schedule
from detector.config.settings import SearchSettings, as_list
from detector.errors import RunError, UserError
from detector.evaluation.resampling import count_groups
from detector.runtime.outputs import OutputFolder
from detector.stored.migrations.studies import SEARCH_REPORT

log = logging.getLogger(__name__)

_SLOWER_WITH_ATTENTION = 1.3  # a screening run carries several blocks


def run_search(settings: SearchSettings) -> Searched:
    rounds = Rounds(settings)
    candidates = list_candidates(rounds.baseline.model, settings.nodes, settings.kinds)
    rounds.folder.begin(rounds.default_model)
    timer = Timer(rounds.baseline, rounds.folder, _plugins_key(settings))
    baseline_ms, added_ms = timer.blocks(candidates)
    budget = _budget_as_ratio(settings.budget, baseline_ms)
    rows = {
        candidate: _priced(candidate, ms, baseline_ms, budget)
        for candidate, ms in zip(candidates, added_ms, strict=True)
    }
    affordable = [candidate for candidate, row in rows.items() if row.dropped is None]
    log.info(
        f"With no attention the network takes {baseline_ms:.1f} ms. {len(affordable)} of {len(rows)} candidates fit."
    )

    schedule = make_schedule(settings.runs, len(affordable))
    winner: list[Candidate] = []
    if affordable:
        _announce(rounds, schedule)
        winner = _screen(rounds, timer, rows, schedule, budget, settings.seed)
    confirmed = rounds.confirm([[], winner], schedule.confirming_seeds) if winner else rounds.confirm([[]], 1)

    analysis = Analysis(confirmed, [], count_groups(rounds.data.scored(0)[0]))
    difference = analysis.difference("ap", row=1) if winner else None
    is_better = difference is not None and difference.verdict == "better"
    chosen = name_of(winner) if is_better else NO_ATTENTION
    winner_ratio = timer.ratio(winner) if winner else None
    folder = OutputFolder(rounds.folder.path)
    with rounds.folder.lock:
        result = Searched(
            format=SEARCH_REPORT.version,
            model=_write(folder, "model.yaml", rounds.model_yaml(confirmed[chosen].setup)),
            weights=_write(folder, "weights.safetensors", _first_weights(confirmed[chosen])),
            attention=dict(winner) if is_better else {},
            latency_ratio=winner_ratio if is_better and winner_ratio else 1.0,
            delta=difference.delta if difference else None,
            interval=difference.interval if difference else None,
            verdict=difference.verdict if difference else None,
            runs=rounds.runs,
            winner=dict(winner),
            winner_latency_ratio=winner_ratio,
            interval_with_images=difference.interval_with_images if difference else None,
            ap=analysis.mean("ap", chosen),
            baseline_ap=analysis.mean("ap", NO_ATTENTION),
            baseline_latency_ms=baseline_ms,
            budget=budget,
            seeds=len(confirmed[chosen].jobs),
            data=str(settings.data),
            epochs=settings.epochs,
            screen_epochs=rounds.screen_epochs,
            candidates=list(rows.values()),
            page=folder.path / folder.free_name("report.html"),
            leak_share=analysis.mean("leak_share", chosen),
            failures=rounds.failures,
        )
        report.write_report(result, rounds.baseline.model, folder)
    return result


def _plugins_key(settings: SearchSettings) -> str:
    sources = [Path(plugin).expanduser().read_bytes() for plugin in as_list(settings.plugin)]
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _budget_as_ratio(budget: float | str, baseline_ms: float) -> float:
    if not isinstance(budget, str):
        return budget
    ratio = float(budget.removesuffix("ms")) / baseline_ms
    if ratio < 1:
        raise UserError(
            f"--budget {budget}: with no attention at all, the network takes {baseline_ms:.1f} ms on this machine. "
            "Raise the budget, or lower --imgsz or --scale."
        )
    return ratio


def _priced(candidate: Candidate, added_ms: float | str, baseline_ms: float, budget: float) -> CandidateResult:
    if isinstance(added_ms, str):
        return CandidateResult(node=candidate.node, kind=candidate.kind, latency_ratio=None, dropped=added_ms)
    ratio = 1 + added_ms / baseline_ms
    dropped = "It is over the budget." if ratio > budget else None
    return CandidateResult(node=candidate.node, kind=candidate.kind, latency_ratio=ratio, dropped=dropped)


def _announce(rounds: Rounds, schedule: Schedule) -> None:
    confirming_runs = 2 * schedule.confirming_seeds
    duration = "as Slurm jobs"
    if devices := rounds.local_devices:
        images_share = len(rounds.screening_data.folds[0].splits["train"]) / len(rounds.data.folds[0].splits["train"])
        screening_share = _SLOWER_WITH_ATTENTION * images_share * rounds.screen_epochs / rounds.settings.epochs
        whole_runs = screening_share * schedule.screening_runs + confirming_runs
        seconds = whole_runs * seconds_when_shared(rounds.baseline, devices, rounds.settings.runs_per_device)
        duration = describe_duration(seconds, devices, schedule.confirming_seeds)
    log.info(
        f"Up to {schedule.screening_runs} runs screen them and {confirming_runs} confirm the best: {duration}, "
        "less any runs that are reused."
    )


def _screen(
    rounds: Rounds, timer: Timer, rows: dict[Candidate, CandidateResult], schedule: Schedule, budget: float, seed: int
) -> list[Candidate]:
    """The best placement that fits. Each candidate's row gains its effect."""
    ratios = {candidate: row.latency_ratio or 1.0 for candidate, row in rows.items() if row.dropped is None}
    candidates = list(ratios)

    def named(placement: Placement) -> list[Candidate]:
        return [candidates[number] for number in placement]

    def score_round(placements: Sequence[Placement], number: int) -> list[float]:
        return rounds.screen([named(placement) for placement in placements], number)

    def fits(placement: Placement) -> bool:
        ratio = timer.ratio(named(placement))
        return ratio is not None and ratio <= budget

    costs = [(ratio - 1) / (budget - 1) for ratio in ratios.values()]
    screening = Screening([candidate.node for candidate in candidates], costs, schedule, seed)
    winner = screening.choose(score_round, fits)

    runs = Counter(number for trial in screening.trials for number in trial.placement)
    effects = screening.gains([(number,) for number in range(len(candidates))]).tolist()
    for number, candidate in enumerate(candidates):
        rows[candidate] = replace(rows[candidate], runs=runs[number], effect=effects[number] if runs[number] else None)
    return named(winner or ())


def _first_weights(variant: Planned) -> bytes:
    """The first seed's. The best seed's would flatter the score that stands beside them."""
    job = next(filter(is_done, variant.jobs), None)
    if job is None:
        raise RunError(
            "Every run of the network with no attention failed. Fix the cause above, and repeat the command."
        )
    return job.folder.last.read_bytes()


def _write(folder: OutputFolder, usual_name: str, content: str | bytes) -> Path:
    name = folder.free_name(usual_name)
    folder.write(name, content)
    return folder.path / name
