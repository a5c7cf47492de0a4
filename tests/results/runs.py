"""Run directories with synthetic curves and predictions, written through the real trial store."""

from dataclasses import asdict, replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knntune.results.run import Run, compute_replicate_id
from knntune.results.schema import Cell, Manifest, Trial
from knntune.results.trial_store import TrialStore, open_run
from knntune.search.samplers.distributions import build_distributions
from knntune.spaces.loader import load_space
from knntune.trainables.job import PREDICTIONS_FILE, Report, get_predictions_key
from knntune.trainables.metrics import compute_micro_scores

SPECIAL_STRINGS = ["<script>alert(1)</script>", "=1+1", "a_b & 5%", "$x^2$ | \\end{table}"]
LABELS = ["none", *SPECIAL_STRINGS]
EXAMPLE_COUNT, RECORD_COUNT = 600, 30
SEARCH_RANGES = {
    "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True},
    "batch_size": [8, 16, 32],
    "warmup_steps": {"low": 0, "high": 300},
    "schedule": ["linear", "constant"],
}
VARIANT_EFFECTS = {"full": 0.0, "no-retriever": -0.25, "random-neighbours": 0.0}
"""The effect of each variant on accuracy."""


def make_relation_predictions(accuracy, rng):
    gold, difficulty = np.arange(EXAMPLE_COUNT) % len(LABELS), np.random.default_rng(0).random(EXAMPLE_COUNT)
    is_correct = np.where(rng.random(EXAMPLE_COUNT) < 0.1, rng.random(EXAMPLE_COUNT), difficulty) < accuracy
    label = np.where(is_correct, gold, (gold + rng.integers(1, len(LABELS), EXAMPLE_COUNT)) % len(LABELS))
    return pa.table(
        {
            "gold": [LABELS[label_id] for label_id in gold],
            "label": [LABELS[label_id] for label_id in label],
            "score": rng.random(EXAMPLE_COUNT),
            "text": [f"Sentence {row} says {SPECIAL_STRINGS[0]}" for row in range(EXAMPLE_COUNT)],
            "neighbours": [[f"Near {row} <img src=x> → none"] for row in range(EXAMPLE_COUNT)],
            "units": pa.FixedSizeListArray.from_arrays(np.arange(EXAMPLE_COUNT), 1),
        }
    )


def make_pair_predictions(accuracy, rng, record_count=RECORD_COUNT):
    pairs = np.array(list(combinations(range(record_count), 2)))
    gold = pairs[:, 0] % 4 == pairs[:, 1] % 4
    score = np.abs((gold == (rng.random(len(pairs)) < accuracy)) - rng.random(len(pairs)) / 2)
    names = [f"Record {index}" for index in range(record_count)]
    first, second = (pa.DictionaryArray.from_arrays(side.astype(np.int32), names) for side in pairs.T)
    gold, label = (
        pa.DictionaryArray.from_arrays(is_relevant.astype(np.int8), ["none", "relevant"])
        for is_relevant in (gold, score > 0.5)
    )
    return pa.table(
        {
            "gold": gold,
            "label": label,
            "score": score,
            "text": first,
            "neighbours": pa.ListArray.from_arrays(np.arange(len(pairs) + 1, dtype=np.int32), second),
            "units": pa.FixedSizeListArray.from_arrays(pairs.ravel(), 2),
        }
    )


class RunBuilder:
    def __init__(self, directory, kind, task, fractions):
        directory.mkdir(parents=True)
        data = {"path": str(directory / "corpus"), "fraction": list(fractions)}
        self.space = load_space({"task": task, "data": data, "search": SEARCH_RANGES}, {})
        manifest = Manifest(
            kind,
            "0" * 32,
            directory.name,
            1.7e9,
            self.space.to_document(),
            {},
            "none",
            {},
            {"knntune": "0.1.0"},
        )
        self.run, self.rng = Run(directory, manifest, []), np.random.default_rng(2)
        self.store = TrialStore(self.run, build_distributions(self.space.ranges))

    def build_settings(self, params, seed):
        return asdict(replace(self.space.build_settings(params), seed=seed).resolve_step_counts(100))

    def add_trial(self, role, fraction, params, accuracy, seed=0, state="complete", configuration=None):
        number, data_seed = len(self.run.trials), seed if role == "cell" else 0
        trial = Trial(
            number=number,
            role=role,
            fraction=fraction,
            data_seed=data_seed,
            params=params,
            settings=self.build_settings(params, seed),
            fingerprint=f"{fraction}/{data_seed}",
            counts={"train": round(8000 * fraction), "dev": 100, "test": EXAMPLE_COUNT},
            configuration=number if configuration is None else configuration,
            start_time=1.7e9 + 60 * number,
            update_time=1.7e9 + 60 * (number + 1),
            run_seconds=60.0 * (number + 1),
        )
        self.store.add_trial(trial)
        trial.add_report(Report(0, 10.0, {"loss": 2.0}), "f")
        for step in range(1, {"complete": 6, "failed": 1}.get(state, 3)):
            f = accuracy * (1 - 0.4**step) + self.rng.normal(0, 0.005)
            scores = {"loss": 1 / step, "precision": f, "recall": f, "f": f}
            trial.add_report(Report(10 * step, 10.0, scores, improved=f > (trial.value or 0)), "f")
        trial.state, trial.error = state, f"diverged {SPECIAL_STRINGS[0]}" if state == "failed" else None
        self.store.commit_trial(trial)
        return trial

    def add_test_scores(self, trial, accuracy):
        is_pairs = self.space.task == "pairs"
        table = (make_pair_predictions if is_pairs else make_relation_predictions)(accuracy, self.rng)
        directory = self.run.directory / get_predictions_key(trial.number, trial.best_step)
        directory.mkdir(parents=True)
        pq.write_table(table, directory / PREDICTIONS_FILE)
        micro_scores = compute_micro_scores(table["gold"].to_pylist(), table["label"].to_pylist(), "none")
        scores = dict(zip(("precision", "recall", "f"), micro_scores, strict=True))
        scores |= {f"baselines.tfidf.{name}": 0.25 for name in scores if is_pairs}
        self.store.set_test_scores(
            trial, scores | {"step": trial.best_step, "seconds": 1.0, "clock": trial.run_seconds}
        )

    def close(self):
        self.store.close()
        self.store.commit_manifest()
        return open_run(self.run.directory)


def make_search(directory, task="relation", fractions=(0.05,), trials=14, finished=True):
    """Build a search in which only the learning rate matters.

    Trial 0 has the defaults, which score low, and trial 1 fails.
    """
    builder = RunBuilder(directory, "search", task, fractions)
    for fraction in fractions:
        searched = []
        for number in range(trials):
            position = builder.rng.random() if number else 0.0
            params = {
                "learning_rate": 1e-4 * 100**position,
                "batch_size": int(builder.rng.choice(SEARCH_RANGES["batch_size"])),
                "warmup_steps": int(builder.rng.integers(301)),
                "schedule": str(builder.rng.choice(SEARCH_RANGES["schedule"])),
            }
            accuracy = 0.55 + 0.25 * position + 0.1 * fraction
            state = "failed" if number == 1 else "complete" if position > 0.4 or not number else "pruned"
            state = "running" if number == 2 and not finished else state
            searched.append((builder.add_trial("search", fraction, params, accuracy, state=state), accuracy))
        if finished:
            best, accuracy = max(searched, key=lambda entry: entry[0].value or 0)
            builder.run.manifest.winners[str(fraction)] = best.number
            for seed in (1, 2):
                builder.add_test_scores(
                    builder.add_trial(
                        "rerun", fraction, best.params, accuracy, seed, configuration=best.number
                    ),
                    accuracy,
                )
            for entry in {best.number: (best, accuracy), searched[0][0].number: searched[0]}.values():
                builder.add_test_scores(*entry)
    return builder.close()


def make_study(
    directory,
    fractions=(0.01, 0.1),
    variants=VARIANT_EFFECTS,
    sweep=(10, 1, 2),
    seed_count=3,
    max_trial_count=None,
):
    """Build a study seed by seed. It sweeps k at the first fraction, where k=2 is identical to `full`."""
    builder = RunBuilder(directory, "study", "relation", fractions)
    cells = [Cell(fraction, variant, None, []) for fraction in fractions for variant in variants]
    cells += [Cell(fractions[0], next(iter(variants)), ("k", k), []) for k in sweep]
    builder.run.manifest.cells, completed_keys = cells, set()
    for seed in range(seed_count):
        for cell in cells:
            params = builder.space.resolve_variant(cell.variant) | dict([cell.sweep] if cell.sweep else [])
            cell.replicate_ids.append(
                key := compute_replicate_id(
                    "relation", builder.build_settings(params, seed), f"{cell.fraction}/{seed}"
                )
            )
            if key not in completed_keys and (
                max_trial_count is None or len(completed_keys) < max_trial_count
            ):
                accuracy = 0.9 + 0.05 * np.log(cell.fraction) + variants[cell.variant] + 0.02 * seed
                builder.add_test_scores(
                    builder.add_trial("cell", cell.fraction, params, accuracy, seed), accuracy
                )
                completed_keys.add(key)
    return builder.close()
