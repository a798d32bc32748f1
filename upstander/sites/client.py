"""A site's client, for one run or for all, and the job that follows each."""

from collections.abc import Callable
from contextlib import ExitStack

from filelock import BaseFileLock

from upstander.sites.job import Job, interrupt
from upstander.sites.opening import open_for_run
from upstander_client.privacy.timing import Timer
from upstander_client.site.folder import Site, lock_of
from upstander_client.transport.dial import wait_for_new_run

# No request can steer how long reading takes. A server can time it again and again only at a client
# that stays, so there it is allowed longer.
_STARTING_SECONDS, _OPENING_SECONDS, _CLOSING_SECONDS = 1.0, 5.0, 0.5


def take_one_run(job: Job, patience: float) -> None:
    """The command outlasts its client, so that the models are in place when it returns."""
    with Timer().all_private("starting", _STARTING_SECONDS):
        interrupt(job.folder)
        site = _opened(job)
    with site:
        run = _client()(site, patience)
        site.tidy_cache()
    try:
        job.start(run, gently=False).wait()
    finally:
        interrupt(job.folder)


def take_every_run(job: Job, patience: float) -> None:
    """Guarantee: when the server next hears from this site depends on nothing that the job does."""
    with (timer := Timer()).all_private("starting", _STARTING_SECONDS):
        unfinished = interrupt(job.folder)
        _opened(job).close()  # A bad file should stop the client now, and not when a run begins.
    client, run = _client(), ""
    try:
        if unfinished:
            job.start(unfinished)
        while True:
            run = wait_for_new_run(job.folder, run)
            with ExitStack() as stack:
                with timer.all_private("opening", _OPENING_SECONDS):
                    interrupt(job.folder)
                    # An erasure may be under way.
                    lock = stack.enter_context(lock_of(job.folder, wait=True))
                    site = stack.enter_context(_opened(job, lock))
                received = client(site, patience)
                with timer.all_private("closing", _CLOSING_SECONDS):
                    site.tidy_cache()
                    stack.close()
                    del site
                    job.start(received)
    finally:
        interrupt(job.folder)


def _opened(job: Job, lock: BaseFileLock | None = None) -> Site:
    site = open_for_run(job.folder, job.data, job.columns, lock)
    site.log.info("%s: %s.", job.data or "The moderators' decisions", site.data.summary)
    return site


def _client() -> Callable[[Site, float], str]:
    """Torch takes seconds to import, which a mistake in the folder or the file should not wait."""
    from upstander_client.protocol.app import SiteApp
    from upstander_client.protocol.responder import Responder
    from upstander_client.transport.connection import take_part

    def client(site: Site, patience: float) -> str:
        take_part(SiteApp(responder := Responder(site)), patience)
        assert responder.final
        return responder.final[0].resolved.run

    return client
