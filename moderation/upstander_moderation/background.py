"""What the service does unasked: it sends alerts and webhooks, and deletes what has expired."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import httpx

from upstander_moderation.feedback import Feedback
from upstander_moderation.queue import alerts, retention, webhook
from upstander_moderation.refusal import log_failure, warn_seldom
from upstander_moderation.store import StoreError
from upstander_moderation.store.options import options

_SENDING_SECONDS = 0.5
_EXPIRY_SECONDS = 3_600
_AFTER_FAILURE_SECONDS = 15

_log = logging.getLogger("upstander.serve")


@contextmanager
def in_background(feedback: Feedback, page: str) -> Iterator[None]:
    """`page` is the review page's address, for the alerts."""
    stop, database = threading.Event(), feedback.database
    # Loading the trusted certificates takes a moment, which a service with no webhook is spared.
    client = cache(httpx.Client)

    # Each job returns how long to wait before its next turn.
    def report() -> float:
        return 0 if webhook.deliver_next(database, client) else _SENDING_SECONDS

    def alert() -> float:
        return 0 if alerts.deliver_next(database, page) else _SENDING_SECONDS

    def expire() -> float:
        if count := feedback.expire():
            _log.info("Deleted %s messages that had expired.", f"{count:,}")
        with database.read() as connection:
            kept = options(connection).keep_days * retention.DAY
        return min(max(kept / 2, 1), _EXPIRY_SECONDS)

    def repeat(job: Callable[[], float]) -> None:
        wait = 0.0
        while not stop.wait(wait):
            wait = _AFTER_FAILURE_SECONDS
            try:
                wait = job() if database.exists else _SENDING_SECONDS
            except StoreError as error:
                warn_seldom(str(error))
            except Exception as error:
                log_failure(error)

    jobs = (report, alert, expire)
    threads = [threading.Thread(target=repeat, args=[job], daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(_AFTER_FAILURE_SECONDS)
