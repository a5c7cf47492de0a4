"""Arrays that do not depend on the trial, computed once for a run and shared through its storage."""

import random
import uuid
from collections.abc import Callable, Sequence

from safetensors.numpy import load, save

from .networks.device import Array
from .storage import Storage

CACHE_KEY = "cache"
ARRAY_FILE = "array.safetensors"


class ArrayCache:
    """Workers that start together divide the work without a lock: each computes a random missing array."""

    def __init__(self, storage: Storage):
        self._storage = storage

    def get_arrays(self, keys: Sequence[str], compute_array: Callable[[int], Array]) -> list[Array]:
        """Return the array of each of `keys`. `compute_array` gets the index of one that is not stored."""
        arrays: dict[int, Array] = {}
        while missing := [index for index in range(len(keys)) if index not in arrays]:
            entries = {
                name.partition("-")[0]: name for name in self._storage.list_names(f"{CACHE_KEY}/complete")
            }
            if stored := [index for index in missing if keys[index] in entries]:
                arrays |= {index: self._read_entry(entries[keys[index]]) for index in stored}
            else:
                index = random.SystemRandom().choice(missing)
                arrays[index] = compute_array(index)
                self._write_entry(f"{keys[index]}-{uuid.uuid4().hex}", arrays[index])
        return [arrays[index] for index in range(len(keys))]

    def _read_entry(self, name: str) -> Array:
        with self._storage.open_for_reading(f"{CACHE_KEY}/arrays/{name}") as directory:
            return load((directory / ARRAY_FILE).read_bytes())["array"]

    def _write_entry(self, name: str, array: Array) -> None:
        """The marker follows the array, and `name` is unique, so no reader sees a partial file."""
        with self._storage.open_for_writing(f"{CACHE_KEY}/arrays/{name}") as directory:
            (directory / ARRAY_FILE).write_bytes(save({"array": array}))
        with self._storage.open_for_writing(f"{CACHE_KEY}/complete/{name}") as directory:
            (directory / "marker").touch()
