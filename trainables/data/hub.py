"""Wraps Hugging Face `datasets`, which is imported only when a data set must be loaded."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...spaces.errors import InputError
from .rows import BATCH_SIZE, Row, read_arrow_rows

PREFIX = "hf://"


def is_saved_dataset(directory: Path) -> bool:
    """Return whether `save_to_disk` wrote `directory`."""
    has_metadata = (directory / "state.json").is_file() and (directory / "dataset_info.json").is_file()
    return has_metadata or (directory / "dataset_dict.json").is_file()


def is_dataset(source: object) -> bool:
    """Return whether `source` is a `Dataset` or an `IterableDataset`."""
    return hasattr(source, "features") and hasattr(source, "with_format")


def load_dataset(source: str) -> Any:
    """Load `source`: `hf://OWNER/NAME`, `hf://OWNER/NAME/CONFIG`, or a directory from `save_to_disk`.

    Raises:
        InputError: `source` is malformed or cannot be loaded.
    """
    import datasets

    parts = source.removeprefix(PREFIX).removeprefix("datasets/").strip("/").split("/")
    if source.startswith(PREFIX) and len(parts) not in (2, 3):
        raise InputError(f"{source}: expected hf://OWNER/NAME, or hf://OWNER/NAME/CONFIG")
    try:
        if source.startswith(PREFIX):
            return datasets.load_dataset("/".join(parts[:2]), *parts[2:])
        return datasets.load_from_disk(source)
    except Exception as error:  # The library's errors, from HTTP to Arrow, share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{source}: cannot be loaded: {cause}") from None


def read_dataset_rows(dataset: Any, source_name: str) -> Iterator[Row]:
    """Stream the rows of `dataset`. `source_name` identifies it in error messages."""
    features = dataset.features.to_dict() if dataset.features else {}
    return read_arrow_rows(dataset.with_format("arrow").iter(BATCH_SIZE), features, source_name)
