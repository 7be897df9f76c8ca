"""The gateway's interface to one trial or one optimizer's run."""

import socket
from collections.abc import Mapping
from typing import Any, Protocol

from vero.records.activity import Activity
from vero.records.call import Role


class GatewayClient(Protocol):
    """Implemented by `GatewaySession`, and by a relay to it when the trial runs on another machine."""

    @property
    def key(self) -> str:
        """Good for this trial's own role and model only. It starts with `vero-key-`."""

    async def door(self, connection: socket.socket) -> None:
        """Serves the gateway's HTTP API on a connection from inside a sandbox."""

    async def ask(self, role: Role, request: Mapping[str, Any]) -> dict[str, Any]:
        """A chat completion made by vero's own code. Raises ProviderError, or OverBudget at a cap.

        A request with `model`, `voice` and `input` is for speech instead.
        """

    async def credit(self) -> float:
        """Seconds to add to the agent's timeout: waits for the provider, less the recorded time of reused calls."""

    async def tokens(self) -> int:
        """Input and output tokens used so far by this trial's own role."""

    async def activity(self) -> Activity:
        """The agent's calls in this trial, made now or when its stored output was. It has no `seconds`."""

    async def agent_started(self, timeout: float) -> None:
        """The agent's command has this many seconds, which sets how long a provider may be silent."""

    async def agent_exited(self, timed_out: bool) -> None:
        """The command has ended. Calls that had kept it waiting are watched until they answer or stall."""

    async def end_turn(self) -> None:
        """The agent has exited: its key stops working and its calls in flight are settled.

        Raises ProviderError or OverBudget if the gateway failed a call of the agent's through no fault
        of the agent, which leaves the trial unscored. `ask` still works afterwards.
        """


def client_variables(url: str, key: str, model: str | None) -> dict[str, str]:
    """The environment variables that point an unmodified SDK at the gateway."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": key,
        "VERO_MODEL": model or "",
    }


# Released names.
Link = GatewayClient
