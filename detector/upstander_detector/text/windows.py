"""Long messages as overlapping windows, so that nothing is cut and abuse is not diluted."""

from collections.abc import Callable, Iterator

from upstander_detector.text.readings import Reading

# A tweet fits whole.
WHOLE_WORDS = 70
STRIDE = 12
# Each reading's window and stride, in words. Any run that is no longer than their difference lies
# inside one window. Models of the second were trained on joined texts, so a long window hides less.
_WINDOWS = {1: (2 * STRIDE, STRIDE), 2: (48, 26)}


def windows(normalised: str, fits: Callable[[str], bool], reading: Reading = 1) -> list[str]:
    """At least one window. `fits` says whether every member can read a text whole."""
    words = normalised.split(" ")
    if len(words) <= WHOLE_WORDS:
        parts = [normalised]
    else:
        size, stride = _WINDOWS[reading]
        last = len(words) - size
        parts = [" ".join(words[i : i + size]) for i in (*range(0, last, stride), last)]
    return list(dict.fromkeys(piece for part in parts for piece in _fitted(part, fits)))


def _fitted(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Text with few spaces, such as Chinese, is halved until it fits."""
    if len(text) < 2 or fits(text):
        yield text
        return
    middle, overlap = len(text) // 2, min(len(text) // 8, 40)
    yield from _fitted(text[: middle + overlap], fits)
    yield from _fitted(text[middle - overlap :], fits)
