"""A site's answers to the stages of a secure sum."""

from collections.abc import Callable, Collection

from upstander_client.protocol.participant import Participant
from upstander_common.errors import Reason, Rejected
from upstander_common.formats.folders import Credentials
from upstander_common.plan import ResolvedPlan
from upstander_common.plan.events import count_noise
from upstander_common.plan.layout import Vector
from upstander_common.secure_sum.identity import Signer, Trust
from upstander_common.secure_sum.party import Memory, Parcel, Party
from upstander_common.secure_sum.quantise import grid, quantise, sum_context
from upstander_common.wire.messages import Ask, Task, digest


class Summation:
    """One sum at a time: advertising for a new one forgets the keys of the last."""

    def __init__(self, credentials: Callable[[], Credentials], peers: Collection[str]) -> None:
        """A certificate can be renewed during a run, so it is asked for each time."""
        self._credentials = credentials
        self._trust = Trust(credentials().authority, peers)
        self._current: tuple[bytes, Party] | None = None
        self._recalled: Memory = {}

    @property
    def memory(self) -> Memory:
        """The sum's secrets, for a runtime that starts a process for each stage."""
        if self._current is None:
            return self._recalled
        return {**self._current[1].memory(), "sum": {"context": self._current[0]}}

    @memory.setter
    def memory(self, memory: Memory) -> None:
        self._recalled = memory

    def answer(
        self,
        ask: Ask,
        plan: ResolvedPlan,
        task: Task,
        parcel: Parcel,
        participant: Participant,
        weights: Callable[[], Vector],
    ) -> Parcel:
        """An update spends budget, so it is computed only once the sum is known to be sound."""
        signer, context = Signer(self._credentials()), sum_context(plan, task)
        name, terms = signer.name, (context, plan.threshold, plan.sites_per_round)
        if self._current is None and self._recalled.get("sum") == {"context": context}:
            self._current = context, Party.recalled(signer, self._trust, *terms, self._recalled)
        if ask is Ask.ADVERTISE:
            party = Party(signer, self._trust, *terms)
            self._current = context, party
            return {name: party.advert}
        if self._current is None or self._current[0] != context:
            raise Rejected(Reason.UNAVAILABLE, "this site did not start this secure sum.")
        party = self._current[1]
        if ask is Ask.SHARE:
            return party.share(parcel)
        if ask is Ask.MASK:
            party.receive(parcel)
            if digest(start := weights()) != task.start:
                raise Rejected(Reason.REFUSED, "these are not the weights that the sum is for.")
            update = participant.update(start, task).to_be_masked()
            if plan.privacy.mode != "distributed":
                size = participant.label_counts().in_the_clear().sum()
                update *= max(size, count_noise(plan)) / task.round_weight
            return {name: party.mask(quantise(update, grid(plan, task.phase)))}
        if ask is Ask.CONFIRM:
            return {name: party.confirm(parcel.keys())}
        return party.unmask(parcel)
