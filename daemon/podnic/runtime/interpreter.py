"""Python's own settings, for a process that serves many short calls at once."""

import gc
import sys

_OBJECTS_PER_COLLECTION = 10_000
"""At Python's 700, a burst of calls is scanned again and again while all of it is still in use."""
_SWITCH_SECONDS = 0.1
"""Each thread that waits for the GIL wakes this often, which at Python's 5 ms costs a burst a few
percent. Calls give the GIL up at every system call, so none depends on being made to."""


def tune_for_bursts() -> None:
    """Call once start-up is over: what exists by then lives for ever, and is not scanned again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.setswitchinterval(_SWITCH_SECONDS)
