"""The only reader and writer of `run.json` and `record.db`. Wraps Optuna's storage.

A trial's whole state is one user attribute, so one transaction changes it and a crash cannot leave it half
written. Params, curve and state are also copied to Optuna's own columns, for Optuna's tools.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..spaces.errors import InputError
from ..trainables.manifest import read_manifest
from .migrations import migrate_manifest, migrate_trial
from .process_state import override_log_level
from .run import Run
from .schema import DATABASE_FILE, LOCK_FILE, MANIFEST_FILE, RUN_FORMAT, Manifest, Trial

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.storages import RDBStorage

PARTIAL_MANIFEST_FILE = f".{MANIFEST_FILE}"
TRIAL_ATTRIBUTE = "trial"
TEST_ATTRIBUTE_PREFIX = "test/"
UNSAMPLED_STUDY_NAME = "repeats"
"""The Optuna study of the trials that no sampler chose: reruns and cells."""
OPTUNA_STATE_NAMES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


def is_run_directory(directory: Path) -> bool:
    """Returns whether `directory` holds a run's manifest."""
    return (directory / MANIFEST_FILE).exists()


def read_run_manifest(directory: Path) -> Manifest:
    """Returns the manifest of the run in `directory`, migrated to the current format.

    Raises:
        InputError: The manifest is missing, damaged or of a newer format.
    """
    return Manifest.deserialize(migrate_manifest(read_manifest(directory / MANIFEST_FILE, "run", RUN_FORMAT)))


def open_run(directory: str | os.PathLike[str]) -> Run:
    """Returns the run in `directory`. It is safe to call while a driver writes, and imports no Optuna.

    Raises:
        InputError: `directory` holds no readable run.
    """
    directory = Path(directory)
    run = Run(directory, read_run_manifest(directory), [], _is_locked(directory))
    trial_documents, test_attributes = read_user_attributes(directory / DATABASE_FILE)
    trials = (Trial.deserialize(migrate_trial(run.task, document)) for document in trial_documents)
    run.trials = sorted(trials, key=lambda trial: trial.number)
    for trial in run.trials:
        trial.test = test_attributes.get(_get_test_attribute(trial))
    return run


def read_user_attributes(file: Path) -> tuple[list[dict[str, Any]], dict[str, dict[str, float]]]:
    """Returns the trial documents, and the test scores by attribute name, of the database `file`.

    This is the only SQL on Optuna's tables. Importing Optuna's storage would make `status` several times
    slower, and its API cannot read both tables in one transaction. A test compares the two results.

    Raises:
        InputError: `file` exists and cannot be read.
    """
    if not file.exists():
        return [], {}
    try:
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            query = "SELECT value_json FROM trial_user_attributes WHERE key = ?"
            documents = [json.loads(value) for (value,) in connection.execute(query, [TRIAL_ATTRIBUTE])]
            query = "SELECT key, value_json FROM study_user_attributes WHERE key LIKE ?"
            rows = connection.execute(query, [f"{TEST_ATTRIBUTE_PREFIX}%"])
            return documents, {key: json.loads(value) for key, value in rows}
    except sqlite3.Error as error:
        raise InputError(f"{file}: cannot be read ({error})") from error


def restore_backup(backup_directory: Path, run_directory: Path) -> None:
    """Copies the output of `TrialStore.write_backup` to `run_directory`. The manifest is copied last."""
    for name in (DATABASE_FILE, MANIFEST_FILE):
        shutil.copy(backup_directory / name, run_directory)


class InMemoryTrialStore:
    """Separates the reported state of each trial from its committed state.

    Attributes:
        run: The trials as reported. The driver changes them, and experiments decide from them.
        committed_run: The trials as of their last commit, whose files are all stored. It shares the manifest.
    """

    def __init__(self, run: Run):
        self.run = run
        self.committed_run = replace(run, trials=[trial.copy() for trial in run.trials])

    def add_trial(self, trial: Trial) -> None:
        """Appends and commits the new `trial`."""
        self.run.trials.append(trial)
        self.committed_run.trials.append(trial.copy())

    def commit_trial(self, trial: Trial) -> None:
        """Makes the current state of `trial` its committed state."""
        self.committed_run.trials[trial.number] = trial.copy()

    def roll_back_trial(self, trial_number: int) -> Trial:
        """Discards the trial's reports since its last commit, and returns the restored trial."""
        reported_trial, trial = self.run.trials[trial_number], self.committed_run.trials[trial_number].copy()
        trial.nodes = reported_trial.nodes
        self.run.trials[trial_number] = trial
        return trial

    def set_test_scores(self, trial: Trial, scores: dict[str, float]) -> None:
        """Commits the test `scores` of the best step of `trial`."""
        trial.test = self.committed_run.trials[trial.number].test = scores

    def set_winners(self, winners: dict[str, int], settled_trial_counts: dict[str, int]) -> None:
        """Commits the winning configurations, and the trial counts from which they were selected."""
        manifest = self.run.manifest
        if (winners, settled_trial_counts) != (manifest.winners, manifest.settled_trial_counts):
            manifest.winners, manifest.settled_trial_counts = winners, settled_trial_counts
            self.commit_manifest()

    def clear_winners(self) -> None:
        """Reopens the search, so that no winner is reported while it trains."""
        self.set_winners({}, self.run.manifest.settled_trial_counts)

    def mark_inactive(self) -> None:
        """Records that the driver has stopped, so that its running trials count as paused."""
        self.run.is_active = self.committed_run.is_active = False

    def commit_manifest(self) -> None:
        """Persists the manifest. There is nothing to do in memory."""


class TrialStore(InMemoryTrialStore):
    """Writes every commit to the run directory. Only the holder of the run's lock may create one.

    Args:
        run: The run to write. Its manifest is written at once.
        distributions: Optuna's distribution of each searched setting.
    """

    def __init__(self, run: Run, distributions: Mapping[str, BaseDistribution]):
        super().__init__(run)
        self.commit_manifest()
        self._distributions, self._file = dict(distributions), run.directory / DATABASE_FILE
        if not self._file.exists():
            partial_file = run.directory / f".{DATABASE_FILE}"
            partial_file.unlink(missing_ok=True)
            _open_storage(partial_file).engine.dispose()
            partial_file.rename(self._file)
        self._storage = _open_storage(self._file)
        study_names = [study.study_name for study in self._storage.get_all_studies()]
        self._study_ids = {name: self._storage.get_study_id_from_name(name) for name in study_names}
        self._unfinished_trial_ids: dict[int, int] = {}
        for study_id in self._study_ids.values():
            self._load_unfinished_trials(study_id)

    def add_trial(self, trial: Trial) -> None:
        from optuna.trial import TrialState, create_trial

        is_sampled = trial.role == "search"
        template = create_trial(
            state=TrialState.RUNNING,
            params=trial.params if is_sampled else {},
            distributions=self._distributions if is_sampled else {},
            user_attrs={TRIAL_ATTRIBUTE: trial.serialize()},
        )
        template.datetime_start = datetime.fromtimestamp(trial.start_time)
        study_id = self._get_or_create_study(trial)
        self._unfinished_trial_ids[trial.number] = self._storage.create_new_trial(study_id, template)
        super().add_trial(trial)

    def commit_trial(self, trial: Trial) -> None:
        trial_id, metric = self._unfinished_trial_ids[trial.number], self.run.metric
        self._storage.set_trial_user_attr(trial_id, TRIAL_ATTRIBUTE, trial.serialize())
        new_points = trial.curve[len(self.committed_run.trials[trial.number].curve) :]
        super().commit_trial(trial)
        for point in new_points:
            if metric in point:
                self._storage.set_trial_intermediate_value(trial_id, int(point["step"]), point[metric])
        self._copy_final_state(trial)

    def set_test_scores(self, trial: Trial, scores: dict[str, float]) -> None:
        # Optuna freezes a finished trial, so test scores are attributes of its study.
        self._storage.set_study_user_attr(
            self._get_or_create_study(trial), _get_test_attribute(trial), scores
        )
        super().set_test_scores(trial, scores)

    def commit_manifest(self) -> None:
        """Replaces `run.json` atomically."""
        _write_manifest(self.run.manifest, self.run.directory)

    def write_backup(self, directory: Path) -> None:
        """Writes a consistent copy of the database and the manifest to `directory`."""
        with (
            closing(sqlite3.connect(self._file)) as source,
            closing(sqlite3.connect(directory / DATABASE_FILE)) as destination,
        ):
            source.backup(destination)
        _write_manifest(self.run.manifest, directory)

    def close(self) -> None:
        """Closes the database connections."""
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _load_unfinished_trials(self, study_id: int) -> None:
        """Also completes Optuna's columns of a trial whose driver died between the two writes of a commit."""
        from optuna.trial import TrialState

        for frozen_trial in self._storage.get_all_trials(
            study_id, deepcopy=False, states=[TrialState.RUNNING]
        ):
            trial = self.run.trials[frozen_trial.user_attrs[TRIAL_ATTRIBUTE]["number"]]
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, frozen_trial.number)
            self._unfinished_trial_ids[trial.number] = trial_id
            self._copy_final_state(trial)

    def _copy_final_state(self, trial: Trial) -> None:
        from optuna.trial import TrialState

        if trial.is_finished:
            values = [trial.value] if trial.value is not None and trial.has_score else None
            state = TrialState[OPTUNA_STATE_NAMES[trial.state]]
            self._storage.set_trial_state_values(self._unfinished_trial_ids.pop(trial.number), state, values)

    def _get_or_create_study(self, trial: Trial) -> int:
        from optuna.study import StudyDirection

        name = f"fraction-{trial.fraction}" if trial.role == "search" else UNSAMPLED_STUDY_NAME
        if name not in self._study_ids:
            with override_log_level("optuna", "ERROR"):
                self._study_ids[name] = self._storage.create_new_study([StudyDirection.MAXIMIZE], name)
        return self._study_ids[name]


def _get_test_attribute(trial: Trial) -> str:
    return f"{TEST_ATTRIBUTE_PREFIX}{trial.number}/{trial.best_step}"


def _open_storage(file: Path) -> RDBStorage:
    from optuna.storages import RDBStorage

    return RDBStorage("sqlite://", engine_kwargs={"creator": lambda: sqlite3.connect(file, timeout=60)})


def _write_manifest(manifest: Manifest, directory: Path) -> None:
    partial_file = directory / PARTIAL_MANIFEST_FILE
    with partial_file.open("w", encoding="utf-8") as file:
        json.dump(manifest.serialize(), file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    partial_file.replace(directory / MANIFEST_FILE)


def _is_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only directory has no driver
        return False
