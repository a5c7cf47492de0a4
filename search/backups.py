"""Backups of the trial store in the run's storage, from which a lost run directory can be rebuilt."""

from pathlib import Path

from ..results.export import create_output_directory
from ..results.schema import Manifest
from ..results.trial_store import TrialStore, read_run_manifest, restore_backup
from ..spaces.errors import InputError
from ..trainables.redaction import redact_credentials
from ..trainables.storage import Storage

BACKUPS_KEY = "record"
COMPLETION_MARKER = "whole"
"""A directory that is written last. A backup without it was interrupted."""


def write_backup(storage: Storage, store: TrialStore) -> None:
    """Writes a backup of `store` to `storage`, then deletes the older ones."""
    older_names = storage.list_names(BACKUPS_KEY)
    key = f"{BACKUPS_KEY}/{max(map(int, older_names), default=0) + 1:09}"
    with storage.open_for_writing(key) as directory:
        store.write_backup(directory)
    with storage.open_for_writing(f"{key}/{COMPLETION_MARKER}") as directory:
        (directory / "yes").touch()
    for name in older_names:
        storage.delete(f"{BACKUPS_KEY}/{name}")


def _find_latest_backup(storage: Storage) -> str | None:
    keys = (f"{BACKUPS_KEY}/{name}" for name in sorted(storage.list_names(BACKUPS_KEY), reverse=True))
    return next((key for key in keys if storage.list_names(f"{key}/{COMPLETION_MARKER}")), None)


def read_backup_manifest(storage: Storage) -> Manifest | None:
    """Returns the manifest of the latest complete backup in `storage`, if there is one."""
    if not (key := _find_latest_backup(storage)):
        return None
    with storage.open_for_reading(key) as backup_directory:
        return read_run_manifest(backup_directory)


def restore_latest_backup(storage: Storage, run_directory: Path) -> bool:
    """Copies the latest complete backup in `storage` to `run_directory`. Returns whether there was one."""
    if key := _find_latest_backup(storage):
        with storage.open_for_reading(key) as backup_directory:
            restore_backup(backup_directory, run_directory)
    return key is not None


def fetch_run(storage_uri: str, run_directory: Path) -> None:
    """Creates `run_directory` from the backup, the models and the predictions at `storage_uri`.

    Raises:
        InputError: The storage holds no run or cannot be read, or `run_directory` exists.
    """
    storage = Storage(storage_uri)
    with create_output_directory(run_directory, "out") as directory:
        try:
            if not restore_latest_backup(storage, directory):
                raise InputError(f"{storage.name}: no run has kept its files there")
            for key in filter(storage.list_names, ("trials", "predictions")):
                storage.download(key, directory / key)
        except OSError as error:
            raise InputError(redact_credentials(f"{storage.name}: {error}")) from None
