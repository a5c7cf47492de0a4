"""The messages between the driver and a worker, and the storage keys of a trial's files."""

from dataclasses import dataclass, field

from ..spaces.settings import Params

CHECKPOINT_FILE = "state.safetensors"
PREDICTIONS_FILE = "predictions.parquet"


def get_trial_key(trial_number: int) -> str:
    """Returns the storage key that holds the trial's checkpoints and models."""
    return f"trials/{trial_number}"


def get_checkpoint_key(trial_number: int, step: int) -> str:
    """Returns the storage key of the trial's training state at `step`."""
    return f"{get_trial_key(trial_number)}/state{step}"


def get_model_key(trial_number: int, step: int) -> str:
    """Returns the storage key of the trial's model at `step`."""
    return f"{get_trial_key(trial_number)}/model{step}"


def get_predictions_key(trial_number: int, step: int) -> str:
    """Returns the storage key of the test predictions of the trial's model at `step`."""
    return f"predictions/{trial_number}-{step}"


@dataclass(frozen=True)
class Job:
    """Training of one trial from its last checkpoint, or one evaluation on the test split."""

    trial_number: int
    settings: Params
    fingerprint: str
    """Identifies the dataset."""
    step: int | None = None
    """The step of the checkpoint to resume from, or of the model to test. None starts a new trial."""
    is_test: bool = False


@dataclass(frozen=True)
class Report:
    """The result of one evaluation interval or of a test job. Steps count from the end of the warm-up."""

    step: int
    seconds: float
    metrics: dict[str, float] = field(default_factory=dict)
    """The training loss and, after the warm-up, dev scores and the model's diagnostics."""
    improved: bool = False
    finished: bool = False
    checkpoint_due: bool = False
    """The training time since the last checkpoint justifies the cost of writing another."""


@dataclass(frozen=True)
class StoreRequest:
    """Tells a worker which files of its trial to write before it trains again."""

    checkpoint: bool
    """The training state at the last reported step."""
    model: bool
    """The model of the best step that the current job has reported."""


@dataclass(frozen=True)
class StoreResult:
    """Confirms that the files of a `StoreRequest` are durable."""

    seconds: float


@dataclass(frozen=True)
class Failure:
    """Ends a job without a result."""

    reason: str
    is_node_error: bool = False
    """The node or the storage caused it, so the trial can resume once the cause is fixed."""


WorkerResult = Report | StoreResult | Failure
