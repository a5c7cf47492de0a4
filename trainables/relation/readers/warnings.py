"""Counts what reading added to, removed from or changed in the data."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum


class ReadWarning(Enum):
    """A condition that the user is warned of. The value is the message."""

    IMPLIED_NEGATIVES = "Pairs with no annotated relation, labelled as negatives"
    DISTANT_PAIRS = "Unrelated pairs skipped, because they are outside data.window"
    DISTANT_RELATIONS = (
        "Annotated relations outside data.window, which are kept although `predict` skips them"
    )
    MULTIPLE_LABELS = "Pairs with multiple labels, which give one example per label"
    NO_PAIRS = "Texts that give no example, because no two entities are within data.window"
    UNSEEN_TYPES = "Pairs skipped, because their pair of entity types does not occur in training"
    UNLABELLED_RELATIONS = "Relations annotated without a label, labelled as 'related'"
    INSIDE_WORDS = "Examples in which an entity starts or ends inside a word (are the end offsets exclusive?)"
    NO_COLUMNS = "Records that have none of the columns in data.columns"
    TRUNCATED = "Long texts truncated to the entities and their context"
    DISCONTINUOUS = "Discontinuous entities, read as one span from their first fragment to their last"
    NOT_RELATIONS = "Events and equivalences (E and * lines), which are not read as relations"
    UNANNOTATED = "Tasks skipped, because their annotations are missing or cancelled"
    MULTIPLE_ANNOTATIONS = (
        "Tasks annotated more than once, of which the ground truth or else the last is read"
    )


WarningCounts = Counter[ReadWarning]


def format_warnings(warning_counts: WarningCounts) -> list[str]:
    """Return one message for each non-zero entry of `warning_counts`, in declaration order."""
    return [
        f"{warning.value}: {warning_counts[warning]:,}." for warning in ReadWarning if warning_counts[warning]
    ]


def format_names(names: Sequence[str], max_count: int = 6) -> str:
    """Join the first `max_count` of `names` with commas, and append the count of the rest."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
