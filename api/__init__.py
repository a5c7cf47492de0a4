"""Distributed hyperparameter search for low-resource relation extraction.

Each command has a function here.
"""

from .operations import (
    build_tables,
    export,
    fetch,
    fetch_references,
    load_model,
    plan,
    read_data,
    report,
    run_search,
    run_study,
    status,
    train,
    ui,
)
from .results.types import (
    BestTrialStatus,
    CellStatus,
    PlanResult,
    ReferencesResult,
    RunStatus,
    TableResult,
    TrainResult,
    TrialStatus,
)
from .spaces.errors import InputError, KnntuneError, RunError

__all__ = [
    "BestTrialStatus",
    "CellStatus",
    "InputError",
    "KnntuneError",
    "PlanResult",
    "ReferencesResult",
    "RunError",
    "RunStatus",
    "TableResult",
    "TrainResult",
    "TrialStatus",
    "build_tables",
    "export",
    "fetch",
    "fetch_references",
    "load_model",
    "plan",
    "read_data",
    "report",
    "run_search",
    "run_study",
    "status",
    "train",
    "ui",
]
