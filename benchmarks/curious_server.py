"""A server that chooses the weights it sends and keeps all it receives, facing real clients.

The clients are the deployed ones, from reading the file to the ledger. Only the socket is left out.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from flwr.app import Context, RecordDict

from upstander.provision.draft import Draft
from upstander.provision.folders import provision
from upstander.provision.resolve import resolve
from upstander_client.privacy.mechanism import public_sum
from upstander_client.privacy.randomness import Randomness
from upstander_client.privacy.statement import statement
from upstander_client.protocol.app import SiteApp
from upstander_client.protocol.responder import Responder
from upstander_client.recipes import shared_recipe
from upstander_client.site.folder import Site
from upstander_client.training.cache import FeatureCache
from upstander_common.formats.folders import site_names
from upstander_common.plan.newton import Newton
from upstander_common.secure_sum.collector import Collector
from upstander_common.secure_sum.identity import Trust
from upstander_common.secure_sum.party import Parcel
from upstander_common.secure_sum.quantise import dequantise, grid, sum_context
from upstander_common.wire import codec, messages
from upstander_common.wire.messages import Ask, Task
from upstander_detector.files.clean import Example
from upstander_detector.files.split import write_csv

_EVERY_ROUND_ON_THE_HEADS = (
    *("federation.clients=1", "federation.participation=1", "evaluation.holdout=0"),
    "training.adapters.share_of_rounds=0",
)
# A federation that large spreads its clip over the most directions, where canaries overlap least.
_CLAIMED_ROWS = 1_000_000


class CuriousServer:
    """It sends zero heads in every round, so that each message's gradient is known and clipped."""

    def __init__(self, settings: Sequence[str], cache: Path, preset: str | None = None) -> None:
        draft = Draft.load(preset, overrides=[*_EVERY_ROUND_ON_THE_HEADS, *settings])
        self.plan = resolve(draft.plan())
        self._recipe, self._cache = shared_recipe(self.plan), cache
        self.ensemble = self._recipe.ensemble
        self.vector = np.zeros(self.ensemble.layout.size, np.float32)
        self.size = self.ensemble.layout.trained("heads")
        self.printed_epsilon: float | None = None

    def gradients(self, examples: Sequence[Example], centre: bool = False) -> np.ndarray:
        """Each example's direction in an update. With `centre`, features are centred on these,
        unless the members bring a centre of their own, as a starter does.
        """
        shard = self._recipe.shard(examples, FeatureCache(self._cache / "features.sqlite"))
        if centre and self.ensemble.layout.centre_names:
            centres = shard.centres()
            self.vector[self.ensemble.layout.centres] = torch.cat(
                [centres[k] for k in sorted(centres)]
            )
        self.ensemble.load(self.vector)
        gradients = self._recipe.gradients["heads"]
        if self.plan.model.public_basis:
            scales = Newton(self.plan, "heads", _CLAIMED_ROWS).scales
            gradients = replace(gradients, scales=scales)
        query = gradients.query(shard)
        rows = np.array([public_sum(query, np.array([i]), 1.0) for i in range(len(shard))])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def observe(
        self,
        shard: Sequence[Example],
        rounds: int,
        randomness: Callable[[], Randomness] = Randomness,
    ) -> np.ndarray:
        """A row for each round, pointing along the gradient, from a new site that holds `shard`."""
        with self._federation(shard, randomness) as (out, apps):
            trust = Trust((out / "server" / "ca.pem").read_bytes())
            seen = [self._round(apps, trust, number) for number in range(rounds)]
            self.printed_epsilon = statement(out / "site-01")["epsilon"]
        return np.array(seen)

    @contextmanager
    def _federation(
        self, shard: Sequence[Example], randomness: Callable[[], Randomness]
    ) -> Iterator[tuple[Path, dict[str, SiteApp]]]:
        with ExitStack() as stack:
            out, apps = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
            provision(out, self.plan, "127.0.0.1", 1, public_site=False)
            for name in site_names(self.plan.federation.clients):
                write_csv(out / name / "data.csv", shard if name == "site-01" else [])
                site = Site(out / name, out / name / "data.csv", cache=self._cache)
                apps[name] = SiteApp(Responder(stack.enter_context(site), randomness(), hold=False))
            yield out, apps

    def _round(self, apps: Mapping[str, SiteApp], trust: Trust, number: int) -> np.ndarray:
        task = Task(round=number, rows=_CLAIMED_ROWS, start=messages.digest(self.vector))

        def ask(name: str, kind: Ask, parcel: Parcel | None = None) -> RecordDict:
            vector = messages.vector_record(self.vector)
            content = messages.request(self.plan, task, vector, parcel)
            context = Context(0, 0, {}, RecordDict(), {})
            return messages.content_of(apps[name](codec.new_message(content, 1, kind), context))

        def exchange(
            kind: Ask, parcels: Mapping[str, Parcel], take: Callable[[str, Parcel], None]
        ) -> None:
            for name, parcel in parcels.items():
                take(name, messages.read_parcel(ask(name, kind, parcel)))

        if self.plan.privacy.mode != "distributed":
            return -messages.read_vector(ask("site-01", Ask.TRAIN)["vector"], self.size)
        context = sum_context(self.plan, task)
        # The smallest sum that the sites will reveal has the least noise.
        fewest = list(apps)[: self.plan.threshold]
        total = Collector(trust, context, self.plan.threshold, self.size).collect(fewest, exchange)
        if total is None:
            raise RuntimeError("the secure sum failed")
        return dequantise(total, grid(self.plan, "heads"))
