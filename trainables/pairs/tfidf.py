"""TF-IDF vectors of records, for the baseline and for the lexical part of the model's score."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from .coupling import Array, Sparse
from .record_cache import RecordCache
from .tables import Fields

MAX_TERMS = 200_000
MIN_RECORDS_FOR_PRUNING = 500
"""With at least this many training records, a term that occurs in only one of them is dropped."""


class Tfidf:
    """Unigrams and bigrams with sublinear counts and no English stop words, fitted on `training_records`."""

    def __init__(self, training_records: Sequence[Fields]):
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.cache: RecordCache[tuple[Array, Array]] = RecordCache()
        self._vectorizer = TfidfVectorizer(
            sublinear_tf=True,
            stop_words="english",
            ngram_range=(1, 2),
            min_df=1 + (len(training_records) >= MIN_RECORDS_FOR_PRUNING),
            max_features=MAX_TERMS,
            dtype=np.float32,
        )
        try:
            matrix = self._vectorizer.fit_transform(map(" ".join, training_records))
        except ValueError:  # The vocabulary is empty, as for single letters. Every cosine is then 0.
            matrix = self._vectorizer.set_params(vocabulary=[""]).fit_transform(
                map(" ".join, training_records)
            )
        self._term_count = int(matrix.shape[1])
        self.cache.update(zip(training_records, _split_rows(matrix), strict=True))

    def __call__(self, records: Sequence[Fields]) -> Sparse:
        """Return the vectors [records, terms] of `records`. Each has norm 1 or 0."""
        term_indices, weights = zip(*self.cache.get_or_compute(records, self._vectorize_records), strict=True)
        row_offsets = np.cumsum([0, *map(len, term_indices)])
        return sparse.csr_array(
            (np.concatenate(weights), np.concatenate(term_indices), row_offsets),
            (len(records), self._term_count),
        )

    def compute_similarities(self, left: Sequence[Fields], right: Sequence[Fields]) -> Array:
        """Return the cosine similarities [left, right] between the records `left` and `right`."""
        return np.asarray((self(left) @ self(right).T).toarray())

    def _vectorize_records(self, records: Sequence[Fields]) -> Iterator[tuple[Array, Array]]:
        return _split_rows(self._vectorizer.transform(map(" ".join, records)))


def _split_rows(matrix: Sparse) -> Iterator[tuple[Array, Array]]:
    """Return the column indices and values of each row of a CSR `matrix`."""
    matrix.sort_indices()
    boundaries = matrix.indptr[1:-1]
    return zip(np.split(matrix.indices, boundaries), np.split(matrix.data, boundaries), strict=True)


@lru_cache(maxsize=2)
def fit_tfidf(training_records: tuple[Fields, ...]) -> Tfidf:
    """Fit TF-IDF on `training_records`. The result is cached, because a search's trials share the records."""
    return Tfidf(training_records)
