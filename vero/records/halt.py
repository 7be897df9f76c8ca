"""Why a campaign or a check ended before its verdict."""

import asyncio
from typing import Literal

from vero.records.frozen import Frozen
from vero.records.stop_reason import StopReason
from vero.system.errors import VeroError


class Halt(Frozen):
    status: Literal["stopped", "failed"]
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Halt":
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            return cls(status="stopped", reason="It was stopped on request. What it had finished is kept.")
        if isinstance(error, VeroError):
            paused = error.code in (StopReason.STOPPED, StopReason.STUDY_CAP)
            return cls(status="stopped" if paused else "failed", reason=error.message)
        if isinstance(error, OSError) and error.strerror:
            return cls(status="failed", reason=f"{error.strerror}.")
        # The text of an unforeseen error may quote a held-out task.
        return cls(status="failed", reason=f"vero itself failed: {type(error).__name__}.")


DIED = Halt(
    status="failed",
    reason="Its process ended without a reason: it was killed, or its machine went down. Finished trials are kept.",
)
