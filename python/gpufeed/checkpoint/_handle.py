"""One save, as its trainer sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from gpufeed.checkpoint._go import CheckpointError

if TYPE_CHECKING:
    from gpufeed.checkpoint._arena import Slot
    from gpufeed.checkpoint._session import Session

# How far along each state is. A save that is "lost" or "discarded" gets nowhere.
STAGES = {"copying": 0, "staged": 1, "durable": 2, "waiting": 3, "committed": 4, "superseded": 4}
FINAL = ("committed", "superseded", "discarded", "lost")


class Handle:
    """What `save` returns. Dropping it does not affect the save."""

    def __init__(self, session: Session | None, record: dict[str, Any], name: str = "") -> None:
        self.path: str = record["path"]
        #: How long the call to `save` took.
        self.blocked_seconds = 0.0
        #: Why the save was made before the call returned, or None if it was not.
        self.synchronous: str | None = None
        self._session = session
        self._record = record
        self._name = name  # the last part of the path as given, which may be a link
        self._status: dict[str, Any] = {"state": "copying"}
        self._slot: Slot | None = None
        self._fence: Callable[[], None] | None = None
        self._reported = False

    @property
    def state(self) -> str:
        """One of copying, staged, durable, waiting, committed, superseded, discarded and lost."""
        return str(self._current()["state"])

    @property
    def error(self) -> str | None:
        """Why the save is failing or was lost."""
        status = self._current()
        return status.get("error") if status.get("failed") else None

    @property
    def durable_seconds(self) -> float | None:
        """The time from the call until the save was in the burst buffer."""
        return self._current().get("durable_seconds")

    @property
    def committed_seconds(self) -> float | None:
        """The time from the call until the save was committed."""
        return self._current().get("committed_seconds")

    def done(self) -> bool:
        """Whether nothing more will happen to the save."""
        return self.state in FINAL

    def wait(self, timeout: float | None = None, *, until: str = "committed") -> None:
        """Return when the save is "staged", "durable" or "committed", or has been superseded."""
        if until not in ("staged", "durable", "committed"):
            raise ValueError(f"until must be 'staged', 'durable' or 'committed', not {until!r}")
        if self._session is not None:
            self._session.wait([self], timeout, until)

    def __repr__(self) -> str:
        return f"<gpufeed save to {self.path!r}: {self.state}>"

    def _current(self) -> dict[str, Any]:
        if self._session is not None:
            self._session.refresh()
        return self._status

    def _reached(self, state: str) -> bool:
        return STAGES.get(self._status["state"], -1) >= STAGES[state]

    def _written_off(self) -> bool:
        """Whether the save is lost and the job has been told."""
        return self._reported and self._status["state"] == "lost"

    def _failure(self) -> CheckpointError:
        self._reported = True
        status = self._status
        message = f"the save to {self.path} failed: {status.get('error') or status.get('note')}"
        if status["state"] in ("staged", "durable"):
            message += ". Its data is kept and will be retried; see `gpufeed checkpoint status`"
        return CheckpointError(message)
