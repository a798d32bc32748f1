"""A folder's queue and corrections, under the rules of the site's policy and ledger."""

from pathlib import Path

from upstander_client.privacy.ledger import Ledger
from upstander_client.privacy.policy import Policy
from upstander_common.formats.folders import LEDGER, POLICY, SITE
from upstander_moderation.feedback import Feedback


def feedback_of(folder: Path) -> Feedback:
    if not (folder / SITE).is_file() or (policy := Policy.read(folder / POLICY)).public:
        return Feedback(folder)
    if policy.unit != "author":
        return Feedback(folder, trains=True)
    # Only its key is used, so moderation goes on while an old copy waits to be recovered.
    return Feedback(folder, True, Ledger(folder / LEDGER, mending=True).pseudonym)
