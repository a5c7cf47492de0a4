"""Builds the model card of an export."""

from collections.abc import Mapping
from typing import Any

from .schema import Trial
from .status import SCORE_NAMES, compute_test_means

TRAINING_DATA_WARNING = (
    "It contains text from the training data: share it only where that data may be shared."
)


def build_model_card(
    task: str, revisions: Mapping[str, str | None], trial: Trial, replicates: list[Trial]
) -> str:
    """Return the model card as Markdown.

    Args:
        task: The name of the model's task.
        revisions: The hub revision of each pretrained model, or None for a local directory.
        trial: The exported trial.
        replicates: All trials of its configuration, whose test scores are averaged.
    """
    means, counts = compute_test_means(replicates), trial.counts
    scores_by_title: dict[str, Mapping[str, Any] | None] = {
        "dev, which selected this checkpoint": trial.dev,
        "test": trial.test,
    }
    if means["seeds"] > 1:
        scores_by_title[f"test, mean of {means['seeds']} training seeds"] = means
    score_rows = [
        f"| {title} | " + " | ".join(f"{scores[name] * 100:.1f}" for name in SCORE_NAMES) + " |"
        for title, scores in scores_by_title.items()
        if scores
    ]
    model_items = [
        f"- `{name}`, revision `{revision}`" if revision else f"- `{name}`, a local directory"
        for name, revision in revisions.items()
    ]
    return "\n".join(
        [
            f"# A knntune model for the {task} task\n",
            f"{TRAINING_DATA_WARNING}\n",
            "    knntune predict DIRECTORY INPUT",
            "    knntune train DIRECTORY/config.yaml --out NEW_DIRECTORY   # retrains it\n",
            "## Scores\n",
            "| | precision | recall | F |\n| --- | --- | --- | --- |",
            *score_rows,
            "\n## Data\n",
            f"{counts['train']:,} training, {counts['dev']:,} dev and {counts['test']:,} test examples: "
            f"fraction {trial.fraction}, data seed {trial.data_seed}, fingerprint `{trial.fingerprint}`.\n",
            "## Base models\n",
            "Their weights are not in this directory, and their licences apply.\n",
            *model_items,
            "",
        ]
    )
