"""Replay search policies on recorded learning curves, and count the points trained to reach a target score.

python -m benchmarks.replay FILE... --json
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, isfinite
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from knntune.search.policies import DEFAULT_POLICY, POLICIES, get_policy
from knntune.search.samplers.base import SamplingProblem
from knntune.search.schedulers.base import TrialProgress
from knntune.spaces.errors import InputError
from knntune.spaces.settings import Params

from .curve_table import DUPLICATE_INDEX, TARGETS, CurveTable, read_tables
from .optuna_baseline import create_baseline_policy
from .simulated_search import PATIENCE, CurveLookup, SimulatedSearch, SimulationOptions, apply_early_stopping

BASELINE_POLICY = "stock"
PRIOR_TRIAL_COUNT = 30
Costs = dict[str, dict[str, dict[str, float]]]
"""Median costs by task, target and policy."""


def create_nearest_row_lookup(table: CurveTable, seed: int) -> CurveLookup:
    """Return a lookup that maps each suggestion to the nearest unused row of `table`. `seed` breaks ties."""
    row_penalties = np.random.default_rng([seed, 0, 1]).random(len(table.rows)) * 1e-10
    run_counts: Counter[tuple[object, ...]] = Counter()

    def lookup_curve(suggestion: Params) -> tuple[Params, Sequence[float]]:
        row_index = int(np.argmin(table.compute_distances(suggestion) + row_penalties))
        row_penalties[row_index] = inf
        params = table.get_params(row_index)
        if DUPLICATE_INDEX in params:
            # Duplicates are numbered in run order, so that their file order does not leak to the sampler.
            recorded_values = tuple(value for name, value in params.items() if name != DUPLICATE_INDEX)
            params[DUPLICATE_INDEX] = run_counts[recorded_values]
            run_counts[recorded_values] += 1
        return params, table.curves[row_index]

    return lookup_curve


def create_table_search(
    table: CurveTable,
    policy_name: str,
    seed: int,
    options: SimulationOptions,
    prior_trials: Sequence[TrialProgress] = (),
) -> SimulatedSearch:
    """Return an unstarted search of all rows of `table` under `policy_name`, which may be the baseline."""
    policy = (
        create_baseline_policy(table, seed) if policy_name == BASELINE_POLICY else get_policy(policy_name)
    )
    problem = SamplingProblem(table.ranges, seed=seed, prior_trials=prior_trials)
    return SimulatedSearch(policy, problem, create_nearest_row_lookup(table, seed), len(table.rows), options)


def compute_reachable_targets(table: CurveTable, patience: int) -> dict[str, float]:
    """Return the score of each target that some run reaches before early stopping with `patience`."""
    max_score = max(max(apply_early_stopping(curve, patience)) for curve in table.curves)
    target_scores = {name: table.compute_target_score(name) for name in TARGETS}
    return {name: score for name, score in target_scores.items() if score <= max_score}


def measure_costs(search: SimulatedSearch, target_scores: dict[str, float]) -> dict[str, float]:
    """Run `search`, and return its cost when each of `target_scores` was first reached, or infinity."""
    costs = dict.fromkeys(TARGETS, inf)
    remaining_targets, scores = dict(target_scores), search.iterate_scores()
    while remaining_targets and (score := next(scores, None)) is not None:
        for name in [name for name, target_score in remaining_targets.items() if score >= target_score]:
            costs[name] = search.cost
            del remaining_targets[name]
    return costs


def simulate_prior_trials(table: CurveTable, seed: int) -> list[TrialProgress]:
    """Return the trials of a default search of `table`, with its constant hyperparameters included."""
    search = create_table_search(table, DEFAULT_POLICY, seed + 2**20, SimulationOptions())
    search.trial_budget = min(search.trial_budget, PRIOR_TRIAL_COUNT)
    fixed_params = {name: value for name, value in table.rows[0].items() if name not in table.ranges}
    return [replace(trial, params=fixed_params | trial.params) for trial in search.run_to_completion().trials]


def measure_median_costs(
    table: CurveTable,
    policy_name: str,
    seeds: Iterable[int],
    options: SimulationOptions,
    prior_table: CurveTable | None = None,
) -> dict[str, float]:
    """Return each target's median cost over `seeds`, with a warm start from `prior_table` if provided."""
    target_scores = compute_reachable_targets(table, options.patience)
    seed_costs = []
    for seed in seeds:
        prior_trials = simulate_prior_trials(prior_table, seed) if prior_table and target_scores else ()
        search = create_table_search(table, policy_name, seed, options, prior_trials)
        seed_costs.append(measure_costs(search, target_scores))
    return {name: median(costs[name] for costs in seed_costs) for name in TARGETS}


def format_summary(costs: Costs) -> str:
    """Return a line with the geometric mean of the ratios in `costs`, and the counts of unreached targets."""
    cells = [tuple(cell.values()) for task_costs in costs.values() for cell in task_costs.values()]
    ratios = [baseline_cost / cost for cost, baseline_cost in cells if isfinite(baseline_cost)]
    excluded_costs = [cost for cost, baseline_cost in cells if not isfinite(baseline_cost)]
    gain = f"{geometric_mean(ratios) if all(ratios) else 0:.2f}×" if ratios else "none"
    return (
        f"gain: {gain} over {len(ratios)} cells, of which ours never reaches {ratios.count(0)}; "
        f"the baseline never reaches {len(excluded_costs)} more, "
        f"of which ours reaches {sum(map(isfinite, excluded_costs))}"
    )


def _create_integer_parser(minimum: int) -> Callable[[str], int]:
    # argparse shows this function's name: "invalid integer value".
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {text}")
        return int(text)

    return integer


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    add, positive, non_negative = parser.add_argument, _create_integer_parser(1), _create_integer_parser(0)
    add("files", nargs="+", type=Path, metavar="FILE", help="JSON Lines of recorded curves")
    add("--json", action="store_true", help="print the costs as JSON; null is an unreached target")
    add("--seeds", type=positive, default=100, help="number of searches for each policy and task")
    add("--first-seed", type=non_negative, default=0, help="seed of the first search")
    add("--workers", type=positive, default=1, help="number of concurrent trials")
    add("--resume-cost", type=non_negative, default=0, help="cost in points of resuming a paused trial")
    add("--protect-first", action="store_true", help="never stop the first trial, as in a live search")
    add("--patience", type=positive, default=PATIENCE, help="early stopping patience, for both policies")
    add("--warm-start", type=Path, metavar="FILE", help="warm-start the default policy from this file's task")
    add(
        "--against",
        choices=[BASELINE_POLICY, *POLICIES],
        default=BASELINE_POLICY,
        help="the baseline policy, which has no warm start",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Print the costs of the default and the baseline policy for the command line `argv`."""
    parser = _build_parser()
    args = parser.parse_args(argv)
    try:
        tables = read_tables(args.files)
        prior_table = next(iter(read_tables([args.warm_start]).values())) if args.warm_start else None
    except InputError as error:
        parser.error(str(error))
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    options = SimulationOptions(args.workers, args.resume_cost, args.protect_first, args.patience)
    text_stream = sys.stderr if args.json else sys.stdout
    costs: Costs = {}
    for task, table in tables.items():
        default_costs = measure_median_costs(table, DEFAULT_POLICY, seeds, options, prior_table)
        baseline_costs = measure_median_costs(table, args.against, seeds, options)
        costs[task] = {
            name: {"ours": default_costs[name], args.against: baseline_costs[name]} for name in TARGETS
        }
        for name in TARGETS:
            comparison = f"ours {default_costs[name]:>7.1f}  {args.against} {baseline_costs[name]:>7.1f}"
            print(f"{task:<28} {name}  {comparison}", file=text_stream, flush=True)
    print(format_summary(costs), file=text_stream)
    if args.json:
        print(json.dumps(json.loads(json.dumps(costs), parse_constant=lambda _: None), indent=2))


if __name__ == "__main__":
    main()
