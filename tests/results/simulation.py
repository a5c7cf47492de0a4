"""Simulates the coverage of the intervals. `python -m tests.results.simulation` prints the docs' table."""

import numpy as np

from knntune.results.statistics import ScoreEstimate, compute_difference_interval, compute_score_interval

POSITIVE_FRACTION = 0.3
"""The fraction of rows whose gold label is not the negative one."""


def compute_expected_f(accuracy):
    """Return the F of predictions that are correct with probability `accuracy` for any gold label."""
    true_positives, false_positives = POSITIVE_FRACTION * accuracy, (1 - POSITIVE_FRACTION) * (1 - accuracy)
    return 2 * true_positives / (true_positives + false_positives + POSITIVE_FRACTION)


def simulate_coverage(seed_count, seed_sd, unit_count=500, pairs=False, paired=True, study_count=300):
    """Return the fractions of studies whose intervals contain the true mean F and the true difference.

    Each unit shifts accuracy by a component that both variants share and one per variant. Models share most
    of their noise on a row. Seeds shift accuracy, partly in both variants. Unless `paired`, the second
    variant has one seed.
    """
    rng = np.random.default_rng(0)
    unit_ids = np.column_stack(np.triu_indices(unit_count, 1)) if pairs else np.arange(unit_count)[:, None]
    row_count, accuracies, covered_counts = len(unit_ids), (0.8, 0.77), np.zeros(2)
    true_f = [
        compute_expected_f(accuracy + rng.normal(0, seed_sd, 200_000)).mean() for accuracy in accuracies
    ]
    for _ in range(study_count):
        gold, shared_noise = (rng.random(row_count) < POSITIVE_FRACTION).astype(int), rng.random(row_count)
        shared_unit_effects = rng.uniform(-0.08, 0.08, unit_count)
        shared_seed_effects, sides = rng.normal(size=seed_count), []
        for accuracy in accuracies:
            row_effects = (shared_unit_effects + rng.uniform(-0.04, 0.04, unit_count))[unit_ids].mean(1)
            seed_effects = rng.normal(size=seed_count)
            if paired:
                seed_effects = 0.6 * shared_seed_effects + 0.8 * seed_effects
            shape = seed_count, row_count
            noise = np.where(rng.random(shape) < 0.3, rng.random(shape), shared_noise)
            is_correct = noise < accuracy + row_effects + seed_sd * seed_effects[:, None]
            predictions = np.where(is_correct, gold, 1 - gold)
            sides.append(
                [ScoreEstimate.from_labels(gold, predicted, unit_ids, 0) for predicted in predictions]
            )
        score = compute_score_interval(sides[0])
        difference = compute_difference_interval(sides[0], sides[1] if paired else sides[1][:1], paired)
        covered_counts += (
            score.low <= true_f[0] <= score.high,
            difference.low <= true_f[0] - true_f[1] <= difference.high,
        )
    return covered_counts / study_count


if __name__ == "__main__":
    print("| test set | seeds' sd | 1 seed | 2 seeds | 3 seeds | 5 seeds |\n" + "| --- " * 6 + "|")
    for name, design in {
        "1,000 sentences": {"unit_count": 1000},
        "pairs of 60 records": {"unit_count": 60, "pairs": True},
    }.items():
        for seed_sd in (0, 0.01, 0.03):
            coverages = (
                simulate_coverage(count, seed_sd, study_count=2000, **design) for count in (1, 2, 3, 5)
            )
            fields = (f"{100 * score:.1f} / {100 * difference:.1f}" for score, difference in coverages)
            print(f"| {name} | {100 * seed_sd:g} | {' | '.join(fields)} |")
