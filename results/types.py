"""The results of the API functions. They are plain dictionaries, and `--json` prints them unchanged."""

from typing import Any, NotRequired, TypedDict

from ..spaces.settings import Params
from .schema import RunKind, TrialRole, TrialState

CORNER_DESCRIPTIONS = {"defaults": "default", "cheapest": "cheapest", "dearest": "most expensive"}
"""The configurations that a plan measures, by their key in `PlanResult.corners`."""


class MeanScores(TypedDict):
    """Mean test scores over `seeds` trials, and the standard deviation of F."""

    precision: float | None
    recall: float | None
    f: float | None
    f_sd: float | None
    seeds: int


class TrialStatus(TypedDict):
    """One trial. `value` is its best dev score, and `dev` holds all scores at that step."""

    number: int
    role: TrialRole
    configuration: int
    fraction: float
    data_seed: int
    params: Params
    state: TrialState
    value: float | None
    step: int | None
    max_steps: int
    seconds: float
    counts: dict[str, int]
    dev: dict[str, float]
    test: dict[str, float] | None
    error: str | None
    nodes: list[str]
    gpus: int


class BestTrialStatus(TrialStatus, total=False):
    """The trial that `export` takes. Only a search has the additional keys."""

    final: bool
    dev_mean: float
    dev_seeds: int
    test_mean: MeanScores
    defaults_test_mean: MeanScores


class CellStatus(MeanScores):
    """One entry of a study's tables, and the numbers of its `trials`."""

    fraction: float
    variant: str
    sweep: Params
    name: str
    counts: dict[str, int] | None
    trials: list[int]


class RunStatus(TypedDict):
    """A search or a study. `best` belongs to the largest fraction, and `sample_sizes` describes each."""

    kind: RunKind
    active: bool
    metric: str
    seconds: float
    fractions: list[float]
    sample_sizes: dict[str, str]
    trials: list[TrialStatus]
    best: BestTrialStatus | None
    tracking_uri: str
    best_by_fraction: NotRequired[dict[str, BestTrialStatus | None]]
    cells: NotRequired[list[CellStatus]]


class TableResult(TypedDict):
    """A table of a study, with each entry formatted as text."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str


class TrainResult(TypedDict):
    """The scores of one trained configuration. A dotted score name is a nested dictionary."""

    dev: dict[str, Any]
    test: dict[str, Any]
    counts: dict[str, int]
    seconds: float


class CornerEstimate(TypedDict):
    """The measured cost of one configuration."""

    params: Params
    start_seconds: float
    trial_seconds: float
    test_seconds: float
    peak_bytes: int
    memory_bytes: int
    micro_batch: int


class PlanResult(TypedDict):
    """The estimated time, memory and cost of a search."""

    place: str
    slots: int
    resources: str
    corners: dict[str, CornerEstimate]
    trial_seconds: float
    memory_bytes: int
    fits: bool
    trials: int
    seconds: float
    gpu_hours: float
    cost: float | None


class ReferencesResult(TypedDict):
    """The reference lists in `file`. `unknown` counts the records without one, by reason."""

    file: str
    records: int
    found: int
    unknown: dict[str, int]
