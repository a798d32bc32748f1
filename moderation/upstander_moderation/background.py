"""What the service does unasked: it sends webhooks, and deletes what has expired."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import httpx

from upstander_moderation.feedback import Feedback
from upstander_moderation.queue.webhook import deliver_next
from upstander_moderation.refusal import log_failure
from upstander_moderation.store import StoreError

_WEBHOOK_SECONDS = 0.5
_EXPIRY_SECONDS = 3_600
_AFTER_FAILURE_SECONDS = 15

_log = logging.getLogger("upstander.serve")


@contextmanager
def in_background(feedback: Feedback) -> Iterator[None]:
    stop, database = threading.Event(), feedback.database
    # Loading the trusted certificates takes a moment, which a service with no webhook is spared.
    client = cache(httpx.Client)

    def deliver() -> None:
        while not stop.is_set() and deliver_next(database, client):
            pass

    def expire() -> None:
        if count := feedback.expire():
            _log.info("Deleted %s messages that had expired.", f"{count:,}")

    def repeat(job: Callable[[], None], seconds: float) -> None:
        wait = 0.0
        while not stop.wait(wait):
            wait = _AFTER_FAILURE_SECONDS
            try:
                if database.exists:
                    job()
                wait = seconds
            except StoreError as error:
                _log.warning("%s", error)
            except Exception as error:
                log_failure(error)

    jobs = ((deliver, _WEBHOOK_SECONDS), (expire, _EXPIRY_SECONDS))
    threads = [threading.Thread(target=repeat, args=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(_AFTER_FAILURE_SECONDS)
