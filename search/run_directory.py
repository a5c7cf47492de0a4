"""Creates or locks a run directory, and checks that a command is compatible with the run in it."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from json import dumps, loads
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..results.run import Run
from ..results.schema import LOCK_FILE, Manifest, RunKind
from ..results.trial_store import PARTIAL_MANIFEST_FILE, is_run_directory, open_run
from ..spaces.errors import InputError
from ..spaces.inheritance import get_invocation_keys
from ..trainables.redaction import redact_credentials
from ..trainables.storage import Storage
from .backups import read_backup_manifest, restore_latest_backup
from .dataset_cache import DatasetCache

RECORDED_LIBRARIES = ("knntune", "torch", "transformers", "peft", "ray", "optuna", "mlflow")
OWNER_KEY = "owner"


def build_manifest(
    kind: RunKind, run_directory: Path, datasets: DatasetCache, revisions: dict[str, str | None]
) -> Manifest:
    """Returns the manifest of a new run in `run_directory`, on the space and the data of `datasets`."""
    return Manifest(
        kind=kind,
        id=uuid.uuid4().hex,
        name=run_directory.resolve().name,
        creation_time=time.time(),
        space=loads(dumps(datasets.space.to_document())),
        fingerprints=datasets.get_fingerprints(),
        negative_label=datasets.get_info()["negative"],
        revisions=revisions,
        versions={name: version(name) for name in RECORDED_LIBRARIES},
    )


def find_stored_manifest(run_directory: Path, storage_uri: str | None) -> Manifest | None:
    """Returns the manifest of the run that a command would resume, or None if that run has no trial."""
    if is_run_directory(run_directory):
        run = open_run(run_directory)
        return run.manifest if run.trials else None
    return read_backup_manifest(Storage(storage_uri)) if storage_uri else None


@contextmanager
def lock_run_directory(
    run_directory: Path, requested: Manifest, storage_uri: str | None = None, tracking_uri: str | None = None
) -> Iterator[Run]:
    """Yields the run in `run_directory`, new, resumed or restored from `storage_uri`, under its lock.

    Its manifest is merged with `requested` in memory. The lock ends with the process that holds it.

    Raises:
        InputError: The directory is not a run, is locked, or holds a run that `requested` contradicts.
    """
    if run_directory.exists() and not is_run_directory(run_directory):
        names = {path.name for path in run_directory.glob("*")} - {LOCK_FILE, PARTIAL_MANIFEST_FILE}
        if names or run_directory.is_file():
            message = "it exists and is not a knntune run; choose a new directory"
            raise InputError(message, parameter="out", value=run_directory)
    storage = Storage(storage_uri) if storage_uri else None
    try:
        run_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(run_directory / LOCK_FILE).acquire(timeout=1)
    except Timeout:
        message = f"another driver is running in it; see `knntune status {run_directory}`"
        raise InputError(message, parameter="out", value=run_directory) from None
    except OSError as error:
        raise InputError(str(error.strerror), parameter="out", value=run_directory) from error
    with lock:
        if is_run_directory(run_directory) or (storage and restore_latest_backup(storage, run_directory)):
            run = open_run(run_directory)
            _check_compatibility(run, requested, storage)
        else:
            run = Run(run_directory, requested, [])
        stored = run.manifest
        run.is_active = True
        run.manifest = replace(
            stored,
            kind=requested.kind,
            space=requested.space,
            negative_label=requested.negative_label,
            storage=storage.name if storage else stored.storage,
            tracking_uri=redact_credentials(tracking_uri or stored.tracking_uri or "") or None,
            revisions=requested.revisions | stored.revisions,
            fingerprints=stored.fingerprints | requested.fingerprints,
            base_settings=stored.base_settings | requested.base_settings,
        )
        yield run


def claim_storage(storage: Storage, manifest: Manifest) -> str:
    """Marks `storage` as belonging to the run of `manifest`, and returns the marker's key.

    Raises:
        InputError: Another run has claimed `storage`.
    """
    if set(storage.list_names(OWNER_KEY)) - {manifest.id}:
        message = "another run keeps its files there; give each run its own"
        raise InputError(message, parameter="storage", value=storage.name)
    with storage.open_for_writing(_get_marker_key(manifest)) as directory:
        (directory / "name").write_text(manifest.name, encoding="utf-8")
    return _get_marker_key(manifest)


def _get_marker_key(manifest: Manifest) -> str:
    return f"{OWNER_KEY}/{manifest.id}"


def _check_compatibility(run: Run, requested: Manifest, storage: Storage | None) -> None:
    stored = run.manifest
    if run.trials and (differences := _list_differences(stored, requested)):
        raise InputError(
            f"its scores could not be compared with new ones: {'; '.join(differences)}. "
            "Undo that, or choose a new directory (a search can learn from this one through `warm_start`)",
            parameter="out",
            value=run.directory,
            remedy_parameter="warm_start",
        )
    is_moved = storage and storage.name != stored.storage and not storage.list_names(_get_marker_key(stored))
    if storage and is_moved and any(trial.curve for trial in run.trials):
        message = f"this run keeps its files in {stored.storage or run.directory}"
        raise InputError(message, parameter="storage", value=storage.name)


def _list_differences(stored: Manifest, requested: Manifest) -> list[str]:
    if stored.kind != requested.kind:
        return [f"it holds a {stored.kind}, not a {requested.kind}"]
    old_values, new_values = _flatten_comparable_values(stored), _flatten_comparable_values(requested)
    keys = (
        old_values.keys() | new_values.keys()
        if stored.kind == "search"
        else old_values.keys() & new_values.keys()
    )
    differences = [
        f"{key} was {old_values.get(key, 'not set')} and is now {new_values.get(key, 'not set')}"
        for key in sorted(keys)
        if old_values.get(key) != new_values.get(key)
    ]
    fingerprints = requested.fingerprints.items()
    if not differences and any(stored.fingerprints.get(key, value) != value for key, value in fingerprints):
        return [f"the data in {requested.space['data']['path']} is not the data that it was run on"]
    return differences


def _flatten_comparable_values(manifest: Manifest) -> dict[str, Any]:
    """A study may gain fractions, and its base settings take the place of the space's settings."""
    space, is_study = manifest.space, manifest.kind == "study"
    sections = {
        name: space[name] for name in (("data", "variants") if is_study else ("data", "fixed", "search"))
    }
    sections |= {
        f"at fraction {fraction}, fixed": values for fraction, values in manifest.base_settings.items()
    }
    ignored_keys = tuple(get_invocation_keys(space["task"], is_study))
    values = {
        f"{section}.{name}": sections[section][name] for section in sections for name in sections[section]
    }
    comparable_values = {key: value for key, value in values.items() if not key.endswith(ignored_keys)}
    return comparable_values | {"task": space["task"], "metric": space["metric"]}
