"""Compare the policies at an equal trial budget, on synthetic curves as short and noisy as live ones.

python -m benchmarks.short_curves
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from knntune.search.policies import POLICIES, get_policy
from knntune.search.schedulers.successive_halving import SuccessiveHalvingScheduler

from .synthetic_curves import SyntheticTask

CURVE_SHAPES = [(6, 0.01), (6, 0.03), (24, 0.02)]
"""Pairs of `point_count` and `noise_std`."""
NO_PEAK_PRUNING = replace(get_policy("halving-gp"), scheduler=SuccessiveHalvingScheduler(stall_fraction=inf))


def main(argv: Sequence[str] | None = None) -> None:
    """Print a Markdown table of each policy's regret and cost for the command line `argv`."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.short_curves", description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--trials", type=int, default=24)
    args = parser.parse_args(argv)
    print(
        "| policy |", *(f"{count} points, noise {100 * noise_std:g} |" for count, noise_std in CURVE_SHAPES)
    )
    print("| --- " * (len(CURVE_SHAPES) + 1) + "|")
    for name, policy in {**POLICIES, "halving-gp, no pruning of peaked trials": NO_PEAK_PRUNING}.items():
        cells = []
        for point_count, noise_std in CURVE_SHAPES:
            results = []
            for seed in range(args.seeds):
                task = SyntheticTask(seed, point_count, noise_std)
                search = task.create_search(policy, args.trials).run_to_completion()
                best_trial = max(search.trials, key=lambda trial: trial.best_score)
                results.append((task.compute_regret(best_trial), search.cost))
            regrets, costs = np.array(results).T
            margin = 1.96 * regrets.std(ddof=1) / np.sqrt(len(results))
            cells.append(f"{regrets.mean():.1f} ± {margin:.1f} for {costs.mean():.0f} |")
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()
