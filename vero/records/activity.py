"""What an agent did in one trial, as the gateway recorded it, for scorers that grade more than the answer."""

from pydantic import JsonValue

from vero.records.frozen import Frozen


class ToolUse(Frozen):
    name: str
    arguments: JsonValue
    """Parsed; or the model's own text, if that is not JSON."""


class Activity(Frozen):
    """Reused calls count as they did when they were made. A judge's calls do not count."""

    tool_calls: tuple[ToolUse, ...] = ()
    """Those that a model asked for, in order."""
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """None if a model's price is unknown."""
    seconds: float = 0.0
    transcript: str | None = None
    """The last transcription that the agent was given."""
    streamed_seconds: float = 0.0
    """From the first token of the last reply to its end."""
