"""Converts SIGINT and SIGTERM to one `KeyboardInterrupt`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)  # a second signal must not interrupt the cleanup
    raise KeyboardInterrupt


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Raises `KeyboardInterrupt` on either signal. Later ones are ignored until the outermost block ends.

    Has no effect outside the main thread.
    """
    stop_signals = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, _raise_interrupt) for number in stop_signals}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            if signal.getsignal(number) is not signal.SIG_IGN or handler is not _raise_interrupt:
                signal.signal(number, handler)
