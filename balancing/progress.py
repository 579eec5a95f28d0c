"""Progress display on standard error, for Python calls and the command line."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from balancing._validation import validate_number

TERMINAL_DELAY_SECONDS = 2.0
REDIRECTED_DELAY_SECONDS = 10.0
MIN_REFRESH_SECONDS = 0.1


@dataclass
class _ProgressState:
    stages: list[str] = field(default_factory=list)  # nested, from the outermost
    get_pass_count: Callable[[], int] | None = None

    def format_text(self) -> str:
        get_pass_count = self.get_pass_count
        count = 0 if get_pass_count is None else get_pass_count()
        return ": ".join(self.stages) + (f" (pass {count} over the log)" if count else "")


_STATE: ContextVar[_ProgressState | None] = ContextVar("progress_state", default=None)


@contextmanager
def show_progress(description: str = "Running", *, delay: float | None = None) -> Iterator[None]:
    """Show the current stage, lazy pass and elapsed time of the calls in a `with` block.

    The line is written to standard error, and erased when the block ends.

    Parameters
    ----------
    description : str, default="Running"
        The start of the line.
    delay : float, optional
        The seconds before the line first appears. By default 2 on a terminal, and otherwise 10.
    """
    if _STATE.get() is not None:  # an enclosing block already draws the line
        with report_stage(description):
            yield
        return
    from tqdm import tqdm

    is_terminal = sys.stderr.isatty()
    if delay is None:
        delay = TERMINAL_DELAY_SECONDS if is_terminal else REDIRECTED_DELAY_SECONDS
    validate_number("delay", delay, minimum=0)
    interval = max(min(delay / 2, 1.0) if is_terminal else delay, MIN_REFRESH_SECONDS)
    state, finished = _ProgressState([description]), threading.Event()
    with tqdm(desc=description, bar_format="{desc}... {elapsed}", delay=delay, leave=False) as bar:

        def update_until_finished() -> None:
            while not finished.wait(interval):
                bar.set_description_str(state.format_text(), refresh=False)
                bar.update()

        # tqdm redraws on `update`, and the block has no iterations to call it from.
        thread = threading.Thread(target=update_until_finished, daemon=True)
        thread.start()
        token = _STATE.set(state)
        try:
            yield
        finally:
            finished.set()
            thread.join()
            _STATE.reset(token)


@contextmanager
def report_stage(name: str) -> Iterator[None]:
    """Add `name` to any progress line during a block or a decorated function."""
    state = _STATE.get() or _ProgressState()
    state.stages.append(name)
    try:
        yield
    finally:
        state.stages.pop()


def report_passes(get_pass_count: Callable[[], int] | None) -> None:
    """Set the source of the pass number in any progress line. None is for a log in memory."""
    if (state := _STATE.get()) is not None:
        state.get_pass_count = get_pass_count
