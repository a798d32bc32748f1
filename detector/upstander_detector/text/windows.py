"""Long messages as overlapping windows, so that nothing is cut and abuse is not diluted."""

from collections.abc import Callable, Iterator

# A tweet fits whole. Beyond that, any run of STRIDE + 1 words lies inside one window.
WHOLE_WORDS = 70
WINDOW_WORDS = 24
STRIDE = WINDOW_WORDS // 2


def windows(normalised: str, fits: Callable[[str], bool], reading: int = 1) -> list[str]:
    """At least one window. `fits` says whether every member can read a text whole."""
    words = normalised.split(" ")
    if len(words) <= WHOLE_WORDS:
        parts = [normalised]
    else:
        last = len(words) - WINDOW_WORDS
        parts = [" ".join(words[i : i + WINDOW_WORDS]) for i in (*range(0, last, STRIDE), last)]
    return list(dict.fromkeys(piece for part in parts for piece in _fitted(part, fits)))


def _fitted(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Text with few spaces, such as Chinese, is halved until it fits."""
    if len(text) < 2 or fits(text):
        yield text
        return
    middle, overlap = len(text) // 2, min(len(text) // 8, 40)
    yield from _fitted(text[: middle + overlap], fits)
    yield from _fitted(text[middle - overlap :], fits)
