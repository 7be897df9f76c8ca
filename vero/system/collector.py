"""Sets Python's garbage collector for a process that is vero's own."""

import gc


def collect_less_often() -> None:
    """Imports and conversations make many objects and little garbage.

    At the default, collecting is a fifth of start-up, and a twentieth of a model call. With a much higher
    threshold, the garbage of thousands of trials would wait in memory for one collection.
    """
    gc.set_threshold(20_000)
