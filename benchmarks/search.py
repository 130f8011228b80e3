"""Simulate searches: the real screening and the real interval, with made-up scores in place of training."""

import argparse
import json
from collections import Counter

import numpy as np

from detector.ablation.search.screening import Placement, Screening, make_schedule
from detector.ablation.statistics import compare
from detector.config.settings import SearchSettings

NOISE = 0.01  # the standard deviation of one run's AP
USUAL_RUNS = SearchSettings.model_fields["runs"].default


def simulate(seed: int, gain: float, candidates: int = 40, nodes: int = 5, runs: int = USUAL_RUNS) -> str:
    """One search in which one candidate gains `gain`, and the others nothing. Returns how it ended."""
    random = np.random.default_rng([seed, 1])
    helpful = int(random.integers(candidates))
    costs = random.uniform(0.05, 1, candidates).tolist()

    def score_round(placements: list[Placement], _: int) -> list[float]:
        return [0.4 + gain * (helpful in placement) + random.normal(0, NOISE) for placement in placements]

    schedule = make_schedule(runs, candidates)
    screening = Screening([f"node{number % nodes}" for number in range(candidates)], costs, schedule, seed)
    winner = screening.choose(score_round, fits=lambda _: True) or ()
    assert len(screening.trials) + 2 * schedule.confirming_seeds <= runs
    scores = np.array([score_round([(), winner], 0) for _ in range(schedule.confirming_seeds)]).T
    if compare(scores)[0].verdict != "better":
        return "no attention"
    if not gain or helpful not in winner:
        return "better, wrongly"
    return "better, with that one alone" if len(winner) == 1 else "better, with that one and others"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=10_000)
    parser.add_argument("--candidates", type=int, default=40)
    parser.add_argument("--nodes", type=int, default=5)
    parser.add_argument("--runs", type=int, default=USUAL_RUNS)
    args = parser.parse_args()
    for gain in (0, 0.03):
        endings = Counter(simulate(seed, gain, args.candidates, args.nodes, args.runs) for seed in range(args.searches))
        print(json.dumps({"gain": gain} | {ending: count / args.searches for ending, count in sorted(endings.items())}))


if __name__ == "__main__":
    main()
