"""Reads records from Python objects."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...spaces.errors import InputError
from . import hub
from .rows import BATCH_SIZE, Row, read_arrow_rows


def read_object_rows(source: Any, source_name: str) -> Iterator[Row]:
    """Stream the rows of `source`: a Hugging Face data set, an Arrow table, a data frame or an iterable.

    Raises:
        InputError: `source` or one of its items has an unsupported type. The message names `source_name`.
    """
    if hub.is_dataset(source):
        yield from hub.read_dataset_rows(source, source_name)
    elif hasattr(source, "to_batches"):
        yield from read_arrow_rows(source.to_batches(BATCH_SIZE), {}, source_name)
    elif hasattr(source, "itertuples"):
        yield from read_object_rows(source.to_dict("records"), source_name)
    elif isinstance(source, Iterable) and not isinstance(source, str):
        for record_number, item in enumerate(source, 1):
            record = _to_record(item, f"{source_name}, record {record_number}")
            yield Row(record, source_name, None, record_number)
    else:
        raise InputError(
            f"{source_name}: expected a path, a data set or a list, found {type(source).__name__}"
        )


def _to_record(item: object, location: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if isinstance(item, Mapping):
        return dict(item)
    raise InputError(f"{location}: expected a string, a dict or a named tuple, found {type(item).__name__}")
