"""The interface of a task. Nothing here imports torch, so the driver and the `data` command start quickly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import pyarrow as pa

from ..spaces.registry import TASKS
from .dataset import Dataset, Info

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True)
class Summary:
    """A description of a parsed corpus, for `knntune data`."""

    facts: dict[str, str]
    tables: dict[str, list[dict[str, str | int | float]]] = field(default_factory=dict)
    """Rows by the table's title."""
    examples: list[tuple[str, Sequence[tuple[int, int]], str]] = field(default_factory=list)
    """A text, the spans to highlight in it, and its label."""


class Corpus(Protocol):
    """All of a user's data, read once."""

    def sample(self, data: Any) -> Dataset:
        """Returns the splits for the fraction and seed in `data`, the task's `DataSettings`."""

    def notes(self) -> list[str]:
        """Returns the warnings to show before training, such as a held-out test split or skipped examples."""

    def summary(self) -> Summary:
        """Returns the statistics and sample examples of the corpus."""

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields every example as it was read, before any split is held out."""


class Task(Protocol):
    """The module that a task's `TaskSettings.module` names."""

    def read_corpus(self, data: Any, source: object = None) -> Corpus:
        """Reads `source`, which is data in memory, or else `data.path`."""

    def validate_settings(self, settings: Any, info: Info) -> None:
        """Raises `InputError` if the data that `info` describes rules out `settings`."""

    def read_inputs(self, source: object, data: Any, info: Info) -> Iterator[pa.Table]:
        """Yields the inputs in `source` for the model with `info`, in order and in bounded chunks."""

    def read_evaluation_dataset(
        self, source: object, data: Any, info: Info, training_data: pa.Table | None = None
    ) -> Dataset:
        """Returns a dataset whose `test` holds the examples of `source` that are not in `training_data`."""

    def compute_scores(self, predictions: pa.Table, dataset: Dataset) -> dict[str, float]:
        """Returns `precision`, `recall`, `f` and the task's other scores of `predictions` on `dataset`."""

    def get_model_class(self) -> "type[Model[Any]]":
        """Returns the model class. This imports torch."""


def get_task(name: str) -> Task:
    """Returns the implementation of the registered task `name`."""
    return cast(Task, import_module(TASKS[name].module))
