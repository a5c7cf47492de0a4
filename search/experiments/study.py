"""A study: fractions × variants × seeds, each trained to completion and scored on test."""

from collections import deque
from collections.abc import Mapping
from statistics import fmean

from ...results.run import Run, compute_replicate_id
from ...results.schema import Trial
from ..dataset_cache import DatasetCache
from .base import Experiment, SchedulingContext, build_trial
from .estimates import estimate_full_seconds, estimate_test_seconds
from .study_design import Replicate


class Study(Experiment):
    """Runs the `replicates`, given by replicate ID, that `run` lacks or whose trials failed.

    The order is by seed, so that an unfinished study already has complete tables.
    """

    def __init__(self, run: Run, datasets: DatasetCache, replicates: Mapping[str, Replicate]):
        super().__init__(run)
        self._datasets = datasets
        started_ids = {
            compute_replicate_id(run.task, trial.settings, trial.fingerprint)
            for trial in run.trials
            if trial.state != "failed"
        }
        pending = (replicates[key] for key in replicates if key not in started_ids)
        self._pending_replicates = deque(sorted(pending, key=lambda replicate: replicate.index))

    def suggest_trial(self, context: SchedulingContext) -> Trial | None:
        if not self._pending_replicates:
            return None
        replicate = self._pending_replicates.popleft()
        return build_trial(
            self.run,
            self._datasets,
            "cell",
            replicate.settings,
            replicate.params,
            replicate.fraction,
            replicate_index=replicate.index,
        )

    def get_trials_to_test(self, is_training_finished: bool) -> list[Trial]:
        return [trial for trial in self.run.trials if trial.state == "complete" and trial.test is None]

    def get_retained_trial_numbers(self) -> set[int]:
        """Returns the untested trials and, for `export`, those of the first cell of each fraction."""
        first_cells = {cell.fraction: trials for cell, trials in reversed(self.run.get_cell_trials())}
        groups = [*first_cells.values(), self.get_trials_to_test(is_training_finished=True)]
        return {trial.number for trials in groups for trial in trials}

    def estimate_remaining_seconds(self, context: SchedulingContext) -> float | None:
        if not (trials := [trial for trial in self.run.trials if trial.has_score]):
            return None
        seconds_per_step = fmean(
            (estimate_full_seconds(trial) + estimate_test_seconds(trial))
            / int(trial.settings["max_steps"] or 1)
            for trial in trials
        )
        pending_steps = sum(replicate.settings.max_steps or 0 for replicate in self._pending_replicates)
        running_seconds = sum(
            estimate_full_seconds(trial) - trial.seconds for trial in trials if not trial.is_finished
        )
        return (pending_steps * seconds_per_step + running_seconds) / context.slot_count
