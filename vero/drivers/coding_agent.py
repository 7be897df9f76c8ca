"""vero's own coding agent: one loop, of which the vero-* optimizers are configurations."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from vero.drivers.instructions import TemplateVariables, render_instructions, shipped_part
from vero.drivers.protocol import Assignment, CodingOptions
from vero.drivers.supervision import OptimizerModelClient, SupervisedDriver
from vero.drivers.trajectory import CONTEXT, record
from vero.engine.plan import Plan
from vero.sandbox.protocol import AGENT
from vero.store.store import Store
from vero.system.errors import ProviderError, VeroError
from vero.system.text import clip
from vero.toolsets.catalog import DEFAULT_TOOLSETS, OPTIONAL_TOOLSETS, toolbox_for
from vero.toolsets.memory import Notes, Planner
from vero.toolsets.toolbox import Reply, Toolbox, parse_arguments, render, tabulated, tool

Message = dict[str, Any]

MODEL, COMPACTION, SUB_AGENT = "model", "compaction", "sub_agent"

_KEPT = ("role", "content", "tool_calls", "reasoning_content", "thinking_blocks")
"""Some providers refuse a tool's result unless the reasoning that led to the call comes back with it."""
_SUMMARISE = (
    "Below is the log of your work on improving an agent. It is about to be dropped, and you will carry on from "
    "your summary alone. Write it now: the agent's layout, each change that you tried with its commit and scores, "
    "what the failures showed, the state of the worktree, and what you were about to do."
)
_OPENING = "Begin. When you are done, reply without calling a tool."
_INTERRUPTED = render({"error": "vero was interrupted during this call. Check whether it took effect."})


class Conversation:
    """The messages of one agent, stored as they are added. A sub-agent's are never resumed after a crash."""

    def __init__(
        self, client: OptimizerModelClient, instructions: str, opening: str, sub_agent: bool = False
    ) -> None:
        self._client, self._sub_agent = client, sub_agent
        self._head: list[Message] = [
            {"role": "system", "content": instructions},
            {"role": "user", "content": opening},
        ]
        self._turns: list[Message] = []

    @property
    def messages(self) -> list[Message]:
        """Anthropic caches a prompt only up to a marker. Without one, each step pays in full for all before."""
        messages, model = [*self._head, *self._turns], self._client.model
        if model and model.name.startswith("anthropic/"):
            for index in (0, -1):
                messages[index] = {**messages[index], "cache_control": {"type": "ephemeral"}}
        return messages

    @property
    def characters(self) -> int:
        """The size of the turns that compaction can drop."""
        return len(json.dumps(self._turns, ensure_ascii=False))

    def resume(self) -> None:
        store = self._client.store
        for step in store.steps.find(campaign_id=self._client.campaign.id, kind=(MODEL, CONTEXT, COMPACTION)):
            assert step.artifact
            earlier = [] if step.kind == COMPACTION else self._turns
            self._turns = [*earlier, store.artifacts.get_json(step.artifact)]
        said = [index for index, turn in enumerate(self._turns) if turn["role"] == "assistant"]
        if said:
            last, *answers = self._turns[said[-1] :]
            answered = sum(answer["role"] == "tool" for answer in answers)
            for call in last.get("tool_calls", [])[answered:]:
                self._add_tool_result(call, _INTERRUPTED)
            text = "Your work was resumed. Carry on improving the agent."
            self._add(CONTEXT, "", {"role": "user", "content": text})

    async def run(self, toolbox: Toolbox, context_characters: int, steps: int) -> str | None:
        """Runs until the model calls no tool, and returns its last message; None if the steps ran out first."""
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in toolbox.tools.values()
        ]
        for _ in range(steps):
            if self.characters > context_characters:
                await self._compact(context_characters)
            try:
                reply = await self._client.ask({"messages": self.messages, "tools": tools})
            except ProviderError as error:
                # Providers share no code for a full context, so any refusal gets one try with a shorter one.
                if error.code != "bad_request" or len(self.messages) <= 3:
                    raise
                await self._compact(max(2_000, self.characters // 2))
                reply = await self._client.ask({"messages": self.messages, "tools": tools})
            message = self._add_reply(reply)
            if "tool_calls" not in message:
                return str(message["content"])
            for call in message["tool_calls"]:
                self._add_tool_result(call, render(tabulated(await _use(toolbox, call["function"]))))
        return None

    def _add_reply(self, reply: Message) -> Message:
        names = [call["function"]["name"] for call in reply.get("tool_calls") or ()]
        # Some providers refuse an empty turn when it is sent back.
        message = {"role": "assistant", "content": None if names else "(nothing)"}
        message |= {key: reply[key] for key in _KEPT if reply.get(key)}
        self._add(MODEL, " ".join([str(message["content"] or ""), *names]), message)
        return message

    def _add_tool_result(self, call: Message, text: str) -> None:
        self._add(CONTEXT, "", {"role": "tool", "tool_call_id": call["id"], "content": text})

    async def _compact(self, characters: int) -> None:
        """Replaces the turns by the model's own summary of up to `characters` of them, its notes and its plan."""
        client = self._client
        log = clip("\n".join(map(render, self._turns)), characters)
        reply = await client.ask({"messages": [{"role": "user", "content": f"{_SUMMARISE}\n\n{log}"}]})
        kept = {
            "summary": clip(str(reply.get("content") or ""), characters // 4),
            "notes": clip("\n".join(Notes(client.store, client.campaign.id).all()), characters // 4),
            "plan": (await Planner(client.store, client.campaign.id).read())["steps"],
        }
        self._turns = []
        text = f"Your earlier turns were dropped to shorten the context. Carry on from this:\n{render(kept)}"
        self._add(COMPACTION, kept["summary"], {"role": "user", "content": text})

    def _add(self, kind: str, title: str, message: Message) -> None:
        self._turns.append(message)
        if not (self._sub_agent and kind == CONTEXT):
            kind = SUB_AGENT if self._sub_agent else kind
            record(self._client.store, self._client.campaign.id, kind, title, message)


class AgentOptions(CodingOptions):
    toolsets: tuple[str, ...] = DEFAULT_TOOLSETS
    sub_agent_toolsets: tuple[str, ...] = ()
    """With any, the agent can hand work to sub-agents that have these."""
    sub_agent_steps: int = Field(40, ge=1)
    context_characters: int = Field(240_000, ge=2_000)


async def _use(toolbox: Toolbox, function: Message) -> Reply:
    try:
        return await toolbox.call(function["name"], parse_arguments(function.get("arguments") or "{}"))
    except VeroError as error:
        return {"error": {"code": error.code, "message": error.message}}


@dataclass(frozen=True)
class SubAgents:
    client: OptimizerModelClient
    toolbox: Toolbox
    options: AgentOptions

    @tool
    async def run(
        self,
        task: Annotated[
            str, Field(min_length=1, description="All that it needs: it sees none of your turns.")
        ],
    ) -> Reply:
        """Hand one piece of work to a sub-agent, and get its report.

        It has a fresh context, edits the same worktree, and draws on the same budget and limits as you.
        """
        client, options = self.client, self.options
        instructions = _instructions(shipped_part("sub-agent"), client, self.toolbox, options)
        conversation = Conversation(client, instructions, task, sub_agent=True)
        report = await conversation.run(self.toolbox, options.context_characters, options.sub_agent_steps)
        if report is None:
            stopped = f"It used its {options.sub_agent_steps} steps. Its edits remain."
            return {"report": None, "stopped": stopped}
        return {"report": report}


def _instructions(template: str, client: OptimizerModelClient, tools: Toolbox, options: AgentOptions) -> str:
    observations = "$VERO_OBSERVATIONS" if options.observe == "files" else None
    variables = TemplateVariables.of(client.store, client.campaign, AGENT, tools.tools, observations)
    return render_instructions(template, variables)


class CodingAgent(SupervisedDriver[AgentOptions]):
    options_type = AgentOptions

    @property
    def isolated(self) -> bool:
        """The loop is vero's own code, and the model acts through the tools alone."""
        return "web" not in (*self.options.enabled, *self.options.sub_agent_toolsets)

    async def check(self, store: Store, plan: Plan) -> None:
        await super().check(store, plan)
        render_instructions(self.options.template, TemplateVariables.of_plan(plan))
        toolsets = (*self.options.enabled, *self.options.sub_agent_toolsets)
        for name in toolsets:
            OPTIONAL_TOOLSETS.load(name)
        if self.options.observe == "files" and "shell" not in toolsets:
            raise VeroError(f"{self.optimizer.name} has no shell to read files with. Use --observe tools.")

    async def work(self, assignment: Assignment, client: OptimizerModelClient) -> None:
        store, campaign, progress, options = client.store, client.campaign, assignment.progress, self.options
        delegated = toolbox_for(store, campaign, progress, options.sub_agent_toolsets, options.observe)
        more = [SubAgents(client, delegated, options)] if options.sub_agent_toolsets else []
        toolbox = toolbox_for(store, campaign, progress, options.enabled, options.observe, more)
        instructions = _instructions(options.template, client, toolbox, options)
        conversation = Conversation(client, instructions, _OPENING)
        conversation.resume()
        record(store, campaign.id, "instructions", Path(options.template).name, instructions)
        async with toolbox.ready():
            if await conversation.run(toolbox, options.context_characters, options.max_steps) is None:
                raise client.out_of_steps()
