"""The settings of an agent: its model, its tools and the limits of a turn."""

from pydantic import BaseModel, Field

from agent.duration import Seconds
from agent.tools.contract import ToolPattern


class AgentSettings(BaseModel, extra="forbid", frozen=True):
    model: str | None = None
    fallbacks: tuple[str, ...] = ()
    instructions: str = ""
    tools: tuple[ToolPattern, ...] = ("*",)
    context_tokens: int = Field(default=128_000, ge=1000)
    max_rounds: int = Field(default=25, ge=1, le=200)
    tool_timeout: Seconds = 120
    question_timeout: Seconds = 3600
    max_result_chars: int = Field(default=30_000, ge=200)
