"""Deletes the checkpoints and models that no trial needs, and downloads the results."""

import re
import shutil
import time
from collections.abc import Callable

from ..results.schema import Trial
from ..results.trial_store import TrialStore
from ..trainables.job import get_model_key, get_predictions_key, get_trial_key
from ..trainables.storage import Storage
from .backups import write_backup

MIN_BACKUP_INTERVAL_SECONDS = 15
BACKUP_INTERVAL_RATIO = 50
"""The minimum seconds between backups, per second of writing one."""


class CheckpointManager:
    """Keeps `storage` consistent with the committed trials of `store`.

    If `storage` is not the run directory, a file is deleted only after a backup of the trial store that no
    longer refers to it.

    Args:
        get_retained_trial_numbers: Returns the finished trials whose models must be kept.
    """

    def __init__(
        self, storage: Storage, store: TrialStore, get_retained_trial_numbers: Callable[[], set[int]]
    ):
        self._storage, self._store, self._run = storage, store, store.committed_run
        self._get_retained_trial_numbers = get_retained_trial_numbers
        self._is_remote = storage.name != str(self._run.directory.resolve())
        stored_numbers = {int(name) for name in storage.list_names("trials") if name.isdigit()}
        self._stored_numbers = stored_numbers & set(range(len(self._run.trials)))
        self._changed_numbers = set(self._stored_numbers)
        self._next_backup_time = 0.0
        self.delete_stale_checkpoints(force=True)

    def on_trial_committed(self, trial: Trial) -> None:
        """Downloads the test predictions of `trial`, and deletes the files that its commit made stale."""
        self._stored_numbers.add(trial.number)
        self._changed_numbers.add(trial.number)
        if trial.test and trial.best_step is not None:
            self._download(get_predictions_key(trial.number, trial.best_step))
        self.delete_stale_checkpoints()

    def delete_stale_checkpoints(self, force: bool = False) -> None:
        """Backs up the trial store and deletes stale files. Without `force`, only if a backup is due."""
        if not force and not (self._changed_numbers and time.monotonic() >= self._next_backup_time):
            return
        if self._is_remote:
            start_time = time.monotonic()
            write_backup(self._storage, self._store)
            interval_seconds = BACKUP_INTERVAL_RATIO * (time.monotonic() - start_time)
            self._next_backup_time = time.monotonic() + max(MIN_BACKUP_INTERVAL_SECONDS, interval_seconds)
        changed_trials = [self._run.trials[number] for number in self._changed_numbers]
        self._changed_numbers = set()
        if any(trial.is_finished for trial in changed_trials):
            self._delete_unretained_trials()
        for trial in changed_trials:
            if trial.number in self._stored_numbers:
                self._delete_earlier_steps(trial)

    def download_artifacts(self) -> None:
        """Downloads the retained models and the predictions, so that the run directory is self-contained."""
        self.delete_stale_checkpoints(force=True)
        for trial in self._run.trials if self._is_remote else ():
            if trial.has_score and trial.best_step is not None:
                model_key = get_model_key(trial.number, trial.best_step)
                # A paused trial has no model if it ranked below the finalists.
                if trial.number in self._stored_numbers and self._storage.list_names(model_key):
                    self._download(model_key)
                if trial.test:
                    self._download(get_predictions_key(trial.number, trial.best_step))

    def _delete_unretained_trials(self) -> None:
        for trial_number in self._stored_numbers - self._get_retained_trial_numbers():
            if self._run.trials[trial_number].is_finished:
                self._storage.delete(get_trial_key(trial_number))
                shutil.rmtree(self._run.directory / get_trial_key(trial_number), ignore_errors=True)
                self._stored_numbers.remove(trial_number)

    def _delete_earlier_steps(self, trial: Trial) -> None:
        """Keeps the best model and, until `trial` finishes, the later steps, which may be in progress."""
        trial_key = get_trial_key(trial.number)
        best_model_key = None if trial.best_step is None else get_model_key(trial.number, trial.best_step)
        for name in self._storage.list_names(trial_key):
            key, match = f"{trial_key}/{name}", re.fullmatch(r"(?:model|state)(-?\d+)", name)
            if not match or key == best_model_key:
                continue
            if trial.is_finished or (trial.step is not None and int(match[1]) < trial.step):
                self._storage.delete(key)

    def _download(self, key: str) -> None:
        if self._is_remote and not (self._run.directory / key).exists():
            self._storage.download(key, self._run.directory / key)
