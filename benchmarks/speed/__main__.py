"""python -m benchmarks.speed [--json] [--wide] [--precision fp32] [--only PART,…] [--random paper]"""

import argparse
import json
import sys
from dataclasses import replace
from tempfile import TemporaryDirectory

import torch

from knntune.spaces.relation import PAPER

from .engine import measure_memory, measure_scoring, measure_training, measure_with_memory_limit
from .growth import measure_growth
from .overhead import compare_trials, measure_overhead
from .workloads import BASE, SHAPES, Workload, write_random_models

ALL_SIDES, TWO_SIDES = ("ours", "stock", "paper"), ("ours", "stock")


def create_random_workload(default, directory, shapes):
    return replace(default, corpus="random").override(**write_random_models(directory, shapes))


def list_headline_parts(default, directory):
    def measure_search():
        from .searches import compare_searches

        return compare_searches(default.settings)

    return {
        "train": lambda: measure_training(default, ALL_SIDES, 6),
        "score": lambda: measure_scoring(default, ALL_SIDES, 96),
        "score_42": lambda: measure_scoring(replace(default, has_42_labels=True), ALL_SIDES, 32),
        "memory": lambda: measure_memory(default),
        "overhead": lambda: measure_overhead(*2 * [create_random_workload(default, directory, "deep")]),
        "search": measure_search,
    }


def list_wide_parts(default):
    def measure_both(workload, example_count):
        return lambda: {
            "train": measure_training(workload, TWO_SIDES, 1),
            "score": measure_scoring(workload, TWO_SIDES, example_count),
        }

    default = default.override(database_size=64)
    return {
        "fewrel": measure_both(replace(default, corpus="fewrel"), 16),
        "k=1": measure_both(default.override(k=1), 16),
        "k=20": measure_both(default.override(k=20), 16),
        "no dropout": lambda: {"train": measure_training(default.override(dropout=0.0), TWO_SIDES, 1)},
        "base": measure_both(default.override(**BASE), 8),
        "growth": lambda: measure_growth(default),
    }


def list_random_parts(default, directory, shapes):
    """These need no network and none of the search stack."""
    workload, is_cuda = create_random_workload(default, directory, shapes), torch.cuda.is_available()
    paper = replace(workload, has_42_labels=True).override(**PAPER | {"warmup_steps": 0})
    return {
        "train": lambda: measure_training(workload, (*TWO_SIDES, "stock_graph"), 8),
        "score": lambda: measure_scoring(workload, TWO_SIDES, 2048 if is_cuda else 16),
        **({"paper_setting": lambda: measure_with_memory_limit(paper, 21)} if is_cuda else {}),
        "overhead": lambda: measure_overhead(create_random_workload(default, directory, "deep"), workload),
        "trial": lambda: compare_trials(workload),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--wide", action="store_true", help="other models, data and k; a large database")
    parser.add_argument("--precision", choices=("auto", "bf16", "fp32"), default="auto")
    parser.add_argument("--random", choices=SHAPES, help="randomly initialized models of these shapes")
    parser.add_argument("--only", help="the parts to run")
    parser.add_argument("--threads", type=int, default=1, help="of each side; a trial on two cores has 1")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    results = {}
    with TemporaryDirectory() as directory:
        default = Workload().override(precision=args.precision)
        if args.random:
            parts = list_random_parts(default, directory, args.random)
        else:
            parts = list_wide_parts(default) if args.wide else list_headline_parts(default, directory)
        for name in args.only.split(",") if args.only else parts:
            results[name] = parts[name]()
            rounded = json.loads(
                json.dumps(results[name]), parse_float=lambda text: float(f"{float(text):.3g}")
            )
            print(name, rounded, file=sys.stderr if args.json else sys.stdout, flush=True)
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
