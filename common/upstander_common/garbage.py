"""Python's collector of cycles, for a process that is ours. A library leaves it alone."""

import atexit
import gc


def collect_seldom() -> None:
    """By default it walks PyTorch's objects again and again as they load, and once more
    at the exit. That is a third of a short command's time.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
