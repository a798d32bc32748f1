"""A folder's queue and corrections, under the rules of the site's policy and ledger."""

from functools import partial
from pathlib import Path

from upstander.sites.unfinished import note_erased_from_queue, try_to_finish_queue
from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.formats.folders import LEDGER, POLICY, SITE
from upstander_moderation.feedback import Feedback


def feedback_of(folder: Path) -> Feedback:
    try_to_finish_queue(folder)
    if not (folder / SITE).is_file():
        return Feedback(folder)
    policy, on_erase = Policy.read(folder / POLICY), partial(note_erased_from_queue, folder)
    if policy.public or policy.unit != "author":
        return Feedback(folder, not policy.public, on_erase=on_erase)
    # Only its key is used, so moderation goes on while an old copy waits to be recovered.
    return Feedback(folder, True, Ledger(folder / LEDGER, mending=True).pseudonym, on_erase)
