"""The registry of tasks. Generic modules look a task up here by the name in a space file."""

from .pairs import PAIRS
from .relation import RELATION
from .settings import TaskSettings

TASKS: dict[str, TaskSettings] = {"relation": RELATION, "pairs": PAIRS}
