"""The stored types of a run, and their keys in `run.json` and `record.db`.

Each `*_KEYS` table maps a field to its stored key. A field can be renamed freely. A changed key is a new
format, which needs a migration.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from ..spaces.settings import Params, Value
from ..trainables.job import Report

RUN_FORMAT = 2
MANIFEST_FILE = "run.json"
DATABASE_FILE = "record.db"
LOCK_FILE = ".lock"

TrialState = Literal["running", "paused", "complete", "pruned", "failed"]
TrialRole = Literal["search", "rerun", "cell"]
RunKind = Literal["search", "study"]

TRIAL_KEYS = {
    "number": "number",
    "role": "role",
    "fraction": "fraction",
    "data_seed": "data_seed",
    "params": "params",
    "settings": "settings",
    "fingerprint": "fingerprint",
    "counts": "counts",
    "configuration": "configuration",
    "state": "state",
    "curve": "curve",
    "value": "value",
    "best_step": "best_step",
    "seconds": "seconds",
    "error": "error",
    "nodes": "nodes",
    "gpu_count": "gpus",
    "start_time": "started",
    "update_time": "updated",
    "run_seconds": "clock",
    "test": "test",
}
CELL_KEYS = {"fraction": "fraction", "variant": "variant", "sweep": "sweep", "replicate_ids": "repeats"}
MANIFEST_KEYS = {
    "kind": "kind",
    "id": "id",
    "name": "name",
    "creation_time": "created",
    "space": "space",
    "fingerprints": "fingerprints",
    "negative_label": "negative",
    "revisions": "revisions",
    "versions": "versions",
    "storage": "storage",
    "tracking_uri": "tracking_uri",
    "base_settings": "bases",
    "cells": "cells",
    "winners": "winners",
    "settled_trial_counts": "settled",
    "format": "format",
}


def _serialize(values: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {keys[name]: value for name, value in values.items()}


def _deserialize(document: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    return {name: document[key] for name, key in keys.items()}


@dataclass
class Trial:
    """One training run of one configuration."""

    number: int
    role: TrialRole
    fraction: float
    data_seed: int
    params: Params
    """The searched values. In a study, the settings that the trial's variant changes."""
    settings: Params
    fingerprint: str
    counts: dict[str, int]
    """The example counts of train, dev and test."""
    configuration: int
    """The trial's number or, for a rerun, the number of the trial that it repeats."""
    state: TrialState = "running"
    curve: list[dict[str, float]] = field(default_factory=list)
    """For each evaluation interval: `step`, `seconds`, `loss` and, after the warm-up, the dev scores."""
    value: float | None = None
    """The best dev score. The earliest step wins a tie."""
    best_step: int | None = None
    seconds: float = 0.0
    error: str | None = None
    nodes: list[str] = field(default_factory=list)
    gpu_count: int = 0
    start_time: float = 0.0
    update_time: float = 0.0
    run_seconds: float = 0.0
    """The run's wall-clock seconds, over all invocations, at the trial's last update."""
    test: dict[str, float] | None = None
    """The test scores at `best_step`, with that `step`, the job's `seconds`, and `run_seconds` as `clock`."""

    def add_report(self, report: Report, metric: str) -> None:
        """Appends `report` to the curve, and takes its `metric` as the value if it improved."""
        self.curve.append({"step": report.step, "seconds": report.seconds, **report.metrics})
        self.seconds += report.seconds
        if report.improved:
            self.value, self.best_step, self.test = report.metrics[metric], report.step, None

    @property
    def step(self) -> int | None:
        """The last reported step."""
        return int(self.curve[-1]["step"]) if self.curve else None

    @property
    def dev(self) -> dict[str, float]:
        """The point of the curve at `best_step`, or an empty dictionary."""
        return next((point for point in self.curve if point["step"] == self.best_step), {})

    @property
    def is_finished(self) -> bool:
        """Whether the state is final: complete, pruned or failed."""
        return self.state not in ("running", "paused")

    @property
    def has_score(self) -> bool:
        """Whether the trial has a dev score and has not failed."""
        return self.value is not None and self.state != "failed"

    def copy(self) -> Self:
        """Returns a snapshot that later reports to this trial do not change."""
        return replace(self, curve=list(self.curve), nodes=list(self.nodes))

    def serialize(self) -> dict[str, Any]:
        """Returns the stored JSON document."""
        return _serialize(asdict(self), TRIAL_KEYS)

    @classmethod
    def deserialize(cls, document: Mapping[str, Any]) -> Self:
        """Builds a trial from a stored `document` of the current format."""
        return cls(**_deserialize(document, TRIAL_KEYS))


@dataclass
class Cell:
    """One entry of a study's tables."""

    fraction: float
    variant: str
    sweep: tuple[str, Value] | None
    """The swept setting and its value."""
    replicate_ids: list[str]
    """For each seed, the result of `compute_replicate_id`. Identical cells share their trials."""

    @property
    def name(self) -> str:
        """The variant, with the swept value if there is one."""
        return f"{self.variant}, {self.sweep[0]}={self.sweep[1]}" if self.sweep else self.variant

    def serialize(self) -> dict[str, Any]:
        """Returns the stored JSON document."""
        return _serialize(asdict(self), CELL_KEYS)

    @classmethod
    def deserialize(cls, document: Mapping[str, Any]) -> Self:
        """Builds a cell from a stored `document` of the current format."""
        values = _deserialize(document, CELL_KEYS)
        values["sweep"] = values["sweep"] and tuple(values["sweep"])
        return cls(**values)


@dataclass
class Manifest:
    """Everything about a run except its trials."""

    kind: RunKind
    id: str
    name: str
    creation_time: float
    space: dict[str, Any]
    """The space as a document, with every default spelled out."""
    fingerprints: dict[str, str]
    """The fingerprint of each dataset, by "fraction/seed"."""
    negative_label: str | None
    revisions: dict[str, str | None]
    versions: dict[str, str]
    storage: str | None = None
    """Without credentials. None means the run directory."""
    tracking_uri: str | None = None
    """Without credentials. None means the MLflow store in the run directory."""
    base_settings: dict[str, Params] = field(default_factory=dict)
    """In a study: the settings to which variants apply, by fraction."""
    cells: list[Cell] = field(default_factory=list)
    winners: dict[str, int] = field(default_factory=dict)
    """In a search: the winning configuration by fraction. Empty until training has finished."""
    settled_trial_counts: dict[str, int] = field(default_factory=dict)
    """In a search: the trial count of each fraction when its winner was last selected."""
    format: int = RUN_FORMAT

    def serialize(self) -> dict[str, Any]:
        """Returns the stored JSON document."""
        return _serialize(asdict(self) | {"cells": [cell.serialize() for cell in self.cells]}, MANIFEST_KEYS)

    @classmethod
    def deserialize(cls, document: Mapping[str, Any]) -> Self:
        """Builds a manifest from a stored `document` of the current format."""
        values = _deserialize(document, MANIFEST_KEYS)
        values["cells"] = [Cell.deserialize(cell) for cell in values["cells"]]
        return cls(**values)
