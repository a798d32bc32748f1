import numpy as np
import pytest

from upstander_common.errors import UpstanderError
from upstander_common.formats import versions
from upstander_common.formats.model_folder import servers_bound
from upstander_common.plan import ResolvedPlan
from upstander_server.lifecycle.checkpoint import Checkpoint, Progress
from upstander_server.lifecycle.retraining import Start, begin_new_run, follow_a_count

TIMER, SCRATCH = Start(only_new=True), Start(from_scratch=True)


@pytest.fixture
def server(federation):
    fed = federation("training.adapters.share_of_rounds=0")

    class Server:
        folder = fed.out / "server"

        @property
        def plan(self):
            return ResolvedPlan.read(self.folder / "plan.toml")

        def begin(self, start=None, wanted=None):
            begin_new_run(self.folder, self.plan, wanted, start)
            return self.plan.resolved

        def reach(self, stage):
            Checkpoint(Progress(plan=self.plan, stage=stage, applied=1)).save(self.folder)
            if stage == "complete":
                versions.keep(self.folder, self.plan, np.zeros(fed.layout.size, "f"), True)
            return self.plan.resolved.run

    return Server()


def test_the_timer_resumes_any_unfinished_run_and_gives_way_to_an_order(server):
    assert server.begin(TIMER).min_new == 0, "there is no model to wait with"
    first = server.reach("complete")
    waiting = server.begin(TIMER)
    assert waiting.min_new > 100 and server.begin(TIMER) == waiting
    follow_a_count(server.folder, server.plan)
    assert server.plan.resolved.run != waiting.run
    assert 2.05 < servers_bound(server.plan) < 2.2
    ordered = server.begin()
    assert (ordered.min_new, ordered.parent) == (0, first)
    assert server.begin(TIMER) == ordered
    server.reach("training")
    assert server.begin(TIMER) == ordered


def test_from_scratch_owes_nothing_to_earlier_runs_until_one_is_built_on_again(server, make_plan):
    first = server.reach("complete")
    server.begin()
    server.reach("training")
    other = make_plan("training.adapters.share_of_rounds=0", "seed=7")
    with pytest.raises(UpstanderError, match="--from-scratch"):
        server.begin(None, other)
    fresh = server.begin(SCRATCH)
    assert (fresh.parent, fresh.earlier) == (None, ())
    assert server.begin(SCRATCH) == server.begin(TIMER) == fresh
    server.reach("complete")
    versions.roll_back(server.folder)
    assert [run.run for run in server.begin().earlier] == [first, fresh.run]
    server.reach("complete")
    assert server.begin(SCRATCH, other).parent is None
