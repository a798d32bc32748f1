"""Errors for people, and the fixed codes that stand in for them on the wire."""

from enum import IntEnum


class UpstanderError(Exception):
    """A mistake that the user can fix. The message says what is wrong, where, and what to do."""


class Reason(IntEnum):
    """Why a site gave no usable answer. A code is all that a failing site sends."""

    FAILED = 1
    UNAVAILABLE = 2
    REFUSED = 3
    BUDGET_SPENT = 4
    DISCONNECTED = 5
    LATE = 6
    TOO_LARGE = 7
    MISSHAPEN = 8
    NOT_FINITE = 9
    OUT_OF_RANGE = 10
    LACKS_CAPACITY = 11
    NOTHING_NEW = 12

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")

    @classmethod
    def of(cls, code: int) -> "Reason":
        return next((reason for reason in cls if reason == code), cls.FAILED)


class Rejected(Exception):  # noqa: N818
    """One message cannot be served or used. `detail` is for the local log and is never sent."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(detail or reason.words)
        self.reason = reason
