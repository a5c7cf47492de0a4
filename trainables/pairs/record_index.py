"""The records that are stored with a model, and that `predict` searches."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ...spaces.errors import InputError
from .fields import project_fields
from .tables import Fields, format_caption, get_training_indices

RECORDS_FILE = "records.arrow"


class RecordIndex:
    """Looks up records by id or row index.

    Args:
        table: The records, with the columns `id`, `fields` and `split`.
        available_fields: The names of the texts in `fields`.
        selected_fields: The names of the texts that the model reads.
    """

    def __init__(self, table: pa.Table, available_fields: Sequence[str], selected_fields: Sequence[str]):
        self.table = table.select(["id", "fields", "split"])
        self._available_fields, self._selected_fields = available_fields, selected_fields
        self.ids: list[str] = table["id"].to_pylist()
        self._full_records: list[list[str]] = table["fields"].to_pylist()
        self.records = project_fields(self._full_records, available_fields, selected_fields)
        self.training_indices = get_training_indices(table)

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """The row index of each record id."""
        return {record_id: row_index for row_index, record_id in enumerate(self.ids)}

    def resolve_record(self, query_record: dict[str, Any], location: str) -> Fields:
        """Return the selected fields of `query_record`, which has either `fields` or a stored record's `id`.

        Raises:
            InputError: The id is unknown. The message starts with `location`.
        """
        if query_record["fields"]:
            return project_fields([query_record["fields"]], self._available_fields, self._selected_fields)[0]
        if query_record["id"] not in self.index_by_id:
            raise InputError(
                f"{location}: the model has no record with the id '{query_record['id']}'; "
                f"provide its fields ({', '.join(self._selected_fields)})"
            )
        return self.records[self.index_by_id[query_record["id"]]]

    def describe_record(self, row_index: int) -> dict[str, Any]:
        """Return the `id` and a one-line `text` of the record at `row_index`."""
        return {"id": self.ids[row_index], "text": format_caption(self._full_records[row_index])}

    def save(self, directory: Path) -> None:
        """Write the records to `directory`."""
        with pa.ipc.new_file(str(directory / RECORDS_FILE), self.table.schema) as file:
            file.write_table(self.table)

    @classmethod
    def load(cls, directory: Path, available_fields: Sequence[str], selected_fields: Sequence[str]) -> Self:
        """Read the records that `save` wrote to `directory`. The other parameters are the constructor's."""
        table = pa.ipc.open_file((directory / RECORDS_FILE).read_bytes()).read_all()
        table.validate(full=True)
        return cls(table, available_fields, selected_fields)
