"""Shows the progress of a run: a live table in a terminal, and the log's lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress

from ..operations import ProgressCallback
from ..results.process_state import override_log_level
from ..results.types import RunStatus
from ..spaces.errors import RunError
from .output import build_trial_table, format_headline

SAVED_NOTICE = "Finished trials and checkpoints are saved"


@contextmanager
def show_progress() -> Iterator[ProgressCallback | None]:
    """Yields the API's `watch` callback, or None outside a terminal. Says how to resume a stopped run."""
    console = Console(stderr=True, markup=False, highlight=False)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def update_table(status: RunStatus, remaining_seconds: float | None) -> None:
        live.start()
        table = build_trial_table(status, max(3, console.height - 8))
        live.update(Group(table, format_headline(status, remaining_seconds)), refresh=True)

    try:
        with ExitStack() as stack:
            stack.callback(live.stop)
            if console.is_terminal:
                stack.enter_context(override_log_level("knntune.search.driver", "WARNING"))
            yield update_table if console.is_terminal else None
    except KeyboardInterrupt:
        print(f"Stopped. {SAVED_NOTICE}: run the same command again to continue.", file=sys.stderr)
        sys.exit(130)
    except RunError as error:
        raise RunError(f"{error}\n{SAVED_NOTICE}: fix the cause, and the same --out continues.") from None


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a callback that takes the completed and the total count. Its first call shows the bar."""
    progress = Progress(console=Console(stderr=True))
    task_id = progress.add_task(description)

    def update_bar(completed_count: int, total_count: int) -> None:
        progress.update(task_id, completed=completed_count, total=total_count)
        progress.start()

    try:
        yield update_bar
    finally:
        if progress.live.is_started:
            progress.stop()
