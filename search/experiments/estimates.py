"""Estimates of a trial's duration from its reports."""

from ...results.schema import Trial


def estimate_full_seconds(trial: Trial) -> float:
    """Returns the seconds that `trial` takes if nothing stops it, at its speed so far."""
    if trial.state == "complete" or trial.step is None:
        return trial.seconds
    warmup_steps, max_steps = int(trial.settings["warmup_steps"] or 0), int(trial.settings["max_steps"] or 0)
    if trial.step <= 0:
        return trial.seconds * (warmup_steps + max_steps) / max(1, warmup_steps + trial.step)
    seconds_per_step = sum(point["seconds"] for point in trial.curve if point["step"] > 0) / trial.step
    return trial.seconds + seconds_per_step * (max_steps - trial.step)


def estimate_interval_seconds(trial: Trial) -> float:
    """Returns the seconds of the next evaluation interval of `trial`, or 0 before its first report."""
    return trial.curve[-1]["seconds"] if trial.curve else 0.0


def estimate_test_seconds(trial: Trial) -> float:
    """Returns the seconds that scoring `trial` on test takes, scaled from its evaluation on dev."""
    return trial.dev.get("evaluation_seconds", 0.0) * trial.counts["test"] / trial.counts["dev"]
