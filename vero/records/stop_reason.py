"""Why work stopped, and what each reason means for the budget, for resuming and for the exit status."""

from enum import StrEnum, nonmember

HOLDS_FIX = "The agent's own files or packages hold this task's fix"
"""How the feedback of such a trial begins. Its experiment is `UNSERVED`."""


class StopReason(StrEnum):
    """The `reason` of an incomplete experiment, which is also the code of the error that stopped it.

    Any other code, such as a plugin's, is accepted too: `StopReason("x")` equals "x" and is in no class.
    Test for a class with `reason in StopReason.FINAL`, which also works for None and for plain text.
    """

    IN_PROGRESS = "in_progress"
    INTERRUPTED = "interrupted"  # The process died before it recorded a reason. Stored as null.
    STOPPED = "stopped"
    CRASHED = "crashed"
    ALREADY_RUNNING = "already_running"
    STORE = "store"
    IO_ERROR = "io_error"
    BUDGET_EXHAUSTED = "budget_exhausted"
    STUDY_CAP = "study_cap"  # Pauses a campaign, which must not end as if its own budget were spent.
    STALE_ENVIRONMENT = "stale_environment"
    PROVIDER_STOPPED = "provider_stopped"
    SANDBOX_UNAVAILABLE = "sandbox_unavailable"
    SETUP_FAILED = "setup_failed"
    CANNOT_START = "cannot_start"
    NO_MODEL = "no_model"
    MISSING_SECRET = "missing_secret"  # A variable of `--env` is not set where the work runs.
    RACED = "raced"  # A validation run fell too far behind to win.
    UNSERVED = "unserved"  # The agent needed a request that vero cannot serve, or held a task's fix.
    # Every trial was tried, and this was the commonest fault among those left unscored.
    PROVIDER = "provider"
    SANDBOX = "sandbox"
    VERIFIER = "verifier"

    REFUNDED = nonmember(frozenset({SETUP_FAILED, CANNOT_START}))
    """No trial could begin, so the campaign gets its evaluation back."""
    FINAL = nonmember(frozenset({RACED, NO_MODEL, UNSERVED}))
    """The commit's own doing. A campaign never runs the experiment again."""
    CUT_SHORT = nonmember(
        frozenset({INTERRUPTED, STOPPED, STORE, IO_ERROR, STUDY_CAP, STALE_ENVIRONMENT, MISSING_SECRET})
    )
    """Ended from outside. Resuming the campaign resumes the experiment."""
    OUTAGE = nonmember(
        frozenset(
            {
                PROVIDER_STOPPED,
                SANDBOX_UNAVAILABLE,
                STOPPED,
                STORE,
                IO_ERROR,
                STUDY_CAP,
                STALE_ENVIRONMENT,
                MISSING_SECRET,
            }
        )
    )
    """Says nothing about the commit, and so must not decide a campaign's winner."""
    HALTS_STUDY = nonmember(frozenset({STOPPED, ALREADY_RUNNING, STORE, IO_ERROR, STUDY_CAP, MISSING_SECRET}))
    """No fault of one cell of a study: the next cell would meet it too."""
    SAFE_DETAIL = nonmember(frozenset({SETUP_FAILED, CANNOT_START, RACED, STALE_ENVIRONMENT, MISSING_SECRET}))
    """The experiment's `detail` cannot quote a task, so it may be shown for a held-out split."""

    @classmethod
    def _missing_(cls, value: object) -> "StopReason | None":
        if not isinstance(value, str):
            return None
        other = str.__new__(cls, value)
        other._name_ = other._value_ = value
        return other

    @property
    def exit_code(self) -> int:
        """2 if the provider failed, 3 if the sandbox did, and 4 for any other incomplete work."""
        return 2 if self.startswith("provider") else 3 if self.startswith("sandbox") else 4
