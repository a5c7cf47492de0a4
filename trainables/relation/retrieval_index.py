"""The database that prediction retrieves from: training examples with their vectors."""

from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from .knn import normalize_slots

EXAMPLES_FILE = "database.parquet"
TENSORS_FILE = "database.safetensors"


class RetrievalIndex:
    def __init__(self, examples: pa.Table, vectors: Tensor, label_ids: Tensor):
        """`vectors` is [examples, slots, width]."""
        self.examples, self.vectors, self.label_ids = examples, vectors, label_ids
        self.unit_vectors = normalize_slots(vectors)

    def save(self, directory: Path) -> None:
        pq.write_table(self.examples, directory / EXAMPLES_FILE)
        save_file({"vectors": self.vectors, "labels": self.label_ids}, directory / TENSORS_FILE)

    @classmethod
    def load(cls, directory: Path, device: torch.device) -> Self:
        stored = load_file(directory / TENSORS_FILE)
        vectors, label_ids = (stored[key].to(device, copy=True) for key in ("vectors", "labels"))
        return cls(pq.ParquetFile(directory / EXAMPLES_FILE).read(), vectors, label_ids)
