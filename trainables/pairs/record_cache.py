"""A cache of per-record values, keyed by the record's text."""

from collections.abc import Callable, Iterable, Sequence

from .tables import Fields


class RecordCache[T](dict[Fields, T]):
    """Maps a record's fields to a value computed from them."""

    def get_or_compute(
        self, records: Sequence[Fields], compute: Callable[[list[Fields]], Iterable[T]]
    ) -> list[T]:
        """Return the value of each of `records`.

        The missing values come from one call of `compute`, on sorted records, so that they do not depend
        on the order of `records`.
        """
        if missing_records := sorted(set(records).difference(self)):
            self.update(zip(missing_records, compute(missing_records), strict=True))
        return [self[record] for record in records]

    def retain_records(self, records: Iterable[Fields]) -> None:
        """Evict every entry except those of `records`."""
        for record in self.keys() - records:
            del self[record]
