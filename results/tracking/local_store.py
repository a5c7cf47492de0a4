"""The MLflow store inside a run directory.

This is the only module that depends on MLflow's internals. The public client can neither close a database,
which atomic creation needs, nor change an artifact location, which a moved run directory needs.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

DATABASE_FILE = "mlflow.db"
ARTIFACTS_DIRECTORY = "mlartifacts"
_ARTIFACT_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}


def get_artifact_root(run_directory: Path) -> str:
    """Return the absolute URI of the MLflow artifacts in `run_directory`."""
    return (run_directory.resolve() / ARTIFACTS_DIRECTORY).as_uri()


def prepare_local_store(run_directory: Path) -> None:
    """Create the store in `run_directory` if it is missing, and point its artifact URIs at that directory."""
    if not (run_directory / DATABASE_FILE).exists():
        _create_database(run_directory.resolve())
    _relocate_artifacts(run_directory)


def _create_database(run_directory: Path) -> None:
    """Create the database atomically, because MLflow cannot open a partially migrated one."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with TemporaryDirectory(dir=run_directory, prefix=".mlflow") as staging_directory:
        staged_file = Path(staging_directory, DATABASE_FILE)
        SqlAlchemyStore(f"sqlite:///{staged_file}", get_artifact_root(run_directory)).engine.dispose()
        staged_file.rename(run_directory / DATABASE_FILE)


def _relocate_artifacts(run_directory: Path) -> None:
    """Rewrite artifact URIs in place. Rebuilding the store would discard edits made in MLflow's UI."""
    current_root, suffix = get_artifact_root(run_directory), f"/{ARTIFACTS_DIRECTORY}"
    with closing(sqlite3.connect(run_directory / DATABASE_FILE, timeout=60)) as connection, connection:
        for (location,) in connection.execute("SELECT artifact_location FROM experiments").fetchall():
            stored_root = location.rpartition(suffix)[0] + suffix
            if stored_root != current_root:
                for table, column in _ARTIFACT_COLUMNS.items():
                    statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    connection.execute(statement, (stored_root, current_root))
