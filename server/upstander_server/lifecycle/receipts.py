"""How many updates each site has given this server, over all runs."""

from collections import Counter
from pathlib import Path

from upstander_common.formats import versions
from upstander_common.formats.folders import ABANDONED, ROUNDS
from upstander_server.rounds.record import read_rounds, used_in


def updates_received(folder: Path, run: str) -> Counter[str]:
    """A finished run's rounds are also copied beside its model, and count once."""
    earlier = [v.folder for v in versions.versions(folder) if v.record.run != run]
    places = [folder, *earlier, *(folder / ABANDONED).glob("*")]
    lines = (line for place in places for line in read_rounds(place / ROUNDS))
    return Counter(name for line in lines for name in used_in(line))
