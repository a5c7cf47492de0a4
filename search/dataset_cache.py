"""Reads a space's corpus once on the driver, and caches the datasets that are sampled from it."""

import logging
from collections.abc import Sequence
from typing import Self

from ..results.formatting import format_sample_size, format_split_counts
from ..spaces.errors import InputError
from ..spaces.settings import Settings
from ..spaces.space import Space
from ..trainables.dataset import Dataset, Info
from ..trainables.networks.source import resolve_source
from ..trainables.task import Corpus, get_task

logger = logging.getLogger(__name__)


class DatasetCache:
    """The datasets of `corpus` under the data settings of `space`, by fraction and data seed."""

    def __init__(self, space: Space, corpus: Corpus):
        self.space, self.corpus = space, corpus
        self._datasets: dict[tuple[float, int], Dataset] = {}

    @classmethod
    def from_space(cls, space: Space, source: object = None) -> Self:
        """Reads `source`, which is data in memory, or else the `data.path` of `space`.

        Raises:
            InputError: There is no data, or it is invalid.
        """
        if space.data.path is None and source is None:
            raise InputError(
                "data.path: this space names no data; give yours with `data`", remedy_parameter="data"
            )
        return cls(space, get_task(space.task).read_corpus(space.data, source))

    def get_dataset(self, fraction: float, seed_offset: int = 0) -> Dataset:
        """Returns the splits at `fraction`, with `seed_offset` added to the data seed."""
        data_settings = self.space.build_data_settings(fraction, seed_offset)
        key = fraction, data_settings.seed
        if key not in self._datasets:
            self._datasets[key] = self.corpus.sample(data_settings)
        return self._datasets[key]

    def get_info(self) -> Info:
        """Returns the `info` of the first dataset that was sampled."""
        return next(iter(self._datasets.values())).info

    def get_datasets_by_fingerprint(self) -> dict[str, Dataset]:
        """Returns every dataset that was sampled."""
        return {dataset.fingerprint: dataset for dataset in self._datasets.values()}

    def get_fingerprints(self) -> dict[str, str]:
        """Returns the fingerprint of every dataset that was sampled, by "fraction/seed"."""
        return {
            f"{fraction}/{seed}": dataset.fingerprint for (fraction, seed), dataset in self._datasets.items()
        }

    def resolve_revisions(self, configurations: Sequence[Settings]) -> dict[str, str | None]:
        """Returns the revision of each pretrained model that `configurations` load.

        Raises:
            InputError: The data rules out a configuration, or a model cannot be found.
        """
        for settings in configurations:
            get_task(self.space.task).validate_settings(settings, self.get_info())
        sources = [
            resolve_source(settings, name)
            for settings in configurations
            for name in settings.get_pretrained_models()
        ]
        return {source.name: source.revision for source in sources}

    def log_summary(self) -> None:
        """Logs the split sizes at each fraction, and the corpus's notes."""
        per_label = self.space.data.get_examples_per_label()
        datasets = {fraction: dataset for (fraction, _), dataset in self._datasets.items()}
        for fraction, dataset in datasets.items():
            logger.info(
                f"Data at {format_sample_size(fraction, per_label)}: {format_split_counts(dataset.counts)}"
            )
        for note in self.corpus.notes():
            logger.info(note)
