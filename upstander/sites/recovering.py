"""Mending a site's ledger against every message that the site knows of."""

from pathlib import Path

from upstander.sites.opening import open_for_fitting
from upstander_client.privacy import recovery
from upstander_client.privacy.ledger import split_tags
from upstander_detector.files.header import Columns


def mend(
    folder: Path,
    data: Path | None,
    columns: Columns,
    from_backup: bool = False,
    dispute: bool = False,
    tags: bytes = b"",
) -> recovery.Recovered:
    """`tags` are more units that may have been booked, as the ledger once listed them."""
    with open_for_fitting(
        folder, data, columns, opener=lambda at: recovery.reopen(at, from_backup)
    ) as site:
        known = {*map(site.ledger.tag, site.units | site.rows.skipped_units), *split_tags(tags)}
        return recovery.recover(site.ledger, site.policy, known, dispute)
