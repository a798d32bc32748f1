"""On a simulation's PYTHONPATH, this makes each site's noise the same in every run.

It still passes for secret, so the run is the one that a user gets. A worker names each client's
thread after its site. Each draw is noted in the file that REPEATED names.
"""

import hashlib
import os
import threading
from collections import Counter

_urandom, _draws = os.urandom, Counter()


def urandom(size):
    if not (site := threading.current_thread().name).startswith("site-"):
        return _urandom(size)
    _draws[site, size] += 1
    with open(os.environ["REPEATED"], "a") as notes:  # noqa: PTH123
        print(site, size, file=notes)
    return hashlib.shake_256(f"{site} {size} {_draws[site, size]}".encode()).digest(size)


os.urandom = urandom
