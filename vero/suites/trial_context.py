"""What a task's format is given to run one trial: sandboxes, the agent and the gateway."""

import socket
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from vero.gateway.egress import PROXY, Egress, proxy_variables
from vero.gateway.protocol import GatewayClient, client_variables
from vero.records.activity import Activity
from vero.records.settings import DEFAULT_TIMEOUT
from vero.records.trial import Output, TrialRequest
from vero.sandbox.install.banners import split_banner
from vero.sandbox.install.environment import Environment
from vero.sandbox.install.launch import start_command
from vero.sandbox.protocol import AGENT, WORKSPACE, Box, BoxSpec, Command, Image, Sandbox
from vero.scoring.protocol import JudgeError
from vero.system.errors import SandboxError

ANSWER = "/tmp/vero-answer"

Opener = Callable[..., AbstractAsyncContextManager[Box]]
"""Opens a sandbox, given fields of BoxSpec."""


@dataclass(frozen=True)
class TrialContext:
    """The `stage` argument of a `TaskFormat`, and the `Verifier` of a scorer. `link` is the trial's gateway."""

    request: TrialRequest
    sandbox: Sandbox
    link: GatewayClient
    environment: Environment
    python: Callable[[], Coroutine[Any, Any, Environment]]
    kept: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed when the trial ends: for a sandbox that must last from `attempt` to `verify`."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables of `--env`, which only the agent's own command gets."""
    _connected: list[float] = field(default_factory=list, init=False)
    """When the running agent first connected to the gateway, if it has."""

    @cached_property
    def egress(self) -> Egress:
        """The proxy for `--allow-host`. A task adds hosts of its own with `permit`, before `agent_box`."""
        return Egress(self.request.settings.allow_host)

    def spec(self, **task_needs: Any) -> BoxSpec:
        """A sandbox spec with the task's own needs (fields of BoxSpec), under the user's limits and image."""
        settings = self.request.settings
        hidden = (*self.request.hidden, *task_needs.pop("hidden", ()))
        spec = BoxSpec(owner=self.request.owner, hidden=hidden, **task_needs)
        image = replace(spec.image or Image(), name=settings.image) if settings.image else spec.image
        return replace(spec, limits=settings.limits(spec.limits), image=image)

    def agent_box(self, **task_needs: Any) -> AbstractAsyncContextManager[Box]:
        """Opens a sandbox from `spec`, with the agent's files and a port forwarded to the gateway."""
        spec = self.spec(**task_needs)
        return self.sandbox.open(
            replace(
                spec,
                mounts=(*self.environment.mounts, *spec.mounts),
                doors={"gateway": self._connect_to_gateway, **self.egress.doors, **spec.doors},
                ports=self.egress.ports,
                network=spec.network or self.request.settings.network,
            )
        )

    async def _connect_to_gateway(self, connection: socket.socket) -> None:
        if not self._connected:
            self._connected.append(time.monotonic())
        await self.link.door(connection)

    async def run_agent(
        self,
        box: Box,
        instruction: str,
        *,
        workspace: str = WORKSPACE,
        timeout: float | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        may_serve: bool = False,
    ) -> Output:
        """Runs the agent's command and collects its answer. `timeout` is the task's own."""
        request, settings = self.request, self.request.settings
        assert request.agent, "the oracle has no command"
        for name, port in self.egress.ports.items():
            if not box.url(name).endswith(f":{port}"):
                raise SandboxError(
                    f"The sandbox {self.sandbox.name} cannot open port {port} of this machine."
                )
        proxy = proxy_variables(box.url(PROXY)) if self.egress.wanted else {}
        if warmth := None if settings.no_warm else self.environment.warmth:
            warmth = replace(warmth, variables=(*warmth.variables, *proxy.items()))
        variables = {
            **self.environment.env,
            **(env or {}),
            **self.secrets,
            **proxy,
            **client_variables(box.url("gateway"), self.link.key, settings.model),
            "VERO_TASK_ID": request.task.id,
            "VERO_SEED": str(request.seed),
            "VERO_WORKSPACE": box.path(workspace),
            "VERO_ANSWER": box.path(ANSWER),
        }
        seconds = settings.timeout or timeout or DEFAULT_TIMEOUT
        await self.link.agent_started(seconds)
        earlier_waits = await self.link.credit()
        self._connected.clear()
        outcome = await box.run(
            Command(
                start_command(request.agent.config),
                timeout=seconds,
                cwd=AGENT,
                env=variables,
                path=self.environment.path,
                stdin=instruction.encode(errors="replace"),
                user=user,
                credit=self.link.credit,
                warmth=warmth,
                may_serve=may_serve,
            )
        )
        began = time.monotonic() - outcome.seconds
        startup = min(max(0.0, self._connected[0] - began), outcome.seconds) if self._connected else None
        waits = await self.link.credit() - earlier_waits
        await self.link.agent_exited(timed_out=outcome.stopped == "timeout")
        written = await box.read(ANSWER, settings.limits().output_bytes)
        banner, stdout = split_banner(request.agent.config.command, outcome.stdout)
        return Output(
            answer=(stdout if written is None else written).decode(errors="replace").strip(),
            log=(banner + outcome.stderr).decode(errors="replace"),
            exit_code=outcome.exit_code,
            stopped=outcome.stopped,
            seconds=outcome.seconds,
            latency=max(0.0, outcome.seconds - waits),
            startup=startup,
            facts=outcome.facts
            | self.environment.facts
            | (self.egress.settle() if self.egress.doors else {}),
        )

    async def activity(self) -> Activity:
        output = self.request.output or Output()
        seconds = output.seconds if output.latency is None else output.latency
        return (await self.link.activity()).model_copy(update={"seconds": seconds})

    async def judge(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
        reply = await self.link.ask("judge", {"messages": list(messages), **options})
        choice = reply["choices"][0]
        if (reason := choice.get("finish_reason")) in ("length", "content_filter"):
            raise JudgeError(f"The judge's reply was cut short ({reason}).")
        return str(choice["message"].get("content") or "")


# Released names.
Stage = TrialContext
