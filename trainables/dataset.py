"""The data of one trial, which the driver sends to the workers."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

Info = dict[str, Any]
"""The metadata that a model needs, as JSON. Every task provides `labels`, and `negative` (or None)."""


@dataclass(frozen=True)
class Dataset:
    """Three splits with one row for each prediction. The task defines the columns."""

    train: pa.Table
    dev: pa.Table
    test: pa.Table
    info: Info
    shared: pa.Table | None = None
    """A table that the rows of all splits index, such as the records that form pairs."""

    @property
    def counts(self) -> dict[str, int]:
        """The row count of each split."""
        return {"train": len(self.train), "dev": len(self.dev), "test": len(self.test)}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the values. It does not depend on the file, its format or Arrow's memory layout."""
        digest = hashlib.sha256(json.dumps(self.info, sort_keys=True).encode())
        for table in (self.train, self.dev, self.test, self.shared):
            for column in () if table is None else table.columns:
                digest.update(json.dumps(column.to_pylist()).encode())
        return digest.hexdigest()[:16]
