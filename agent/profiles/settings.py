"""The settings of an agent: its model, its instructions, its tools and the limits of a turn."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from agent.llm.settings import ModelParameters
from agent.profiles.instructions import Instructions
from agent.profiles.runner_settings import RunnerSettings
from agent.tools.base import check_tool_pattern
from agent.util.durations import Seconds


def _check_tools_or_group(entry: str) -> str:
    return entry if entry.startswith("group:") else check_tool_pattern(entry)


ToolsOrGroup = Annotated[str, AfterValidator(_check_tools_or_group)]
ShortName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class AgentSettings(BaseModel, extra="forbid", frozen=True):
    """One `[agents.NAME]` section of the config."""

    description: str = ""
    model: str | None = None
    runner: RunnerSettings | None = None
    fallbacks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    parameters: ModelParameters = ModelParameters()
    instructions: Instructions = ""
    snippets: dict[ShortName, Instructions] = {}
    default_snippets: tuple[str, ...] = ()
    tools: tuple[ToolsOrGroup, ...] = ("*",)
    default_tools: tuple[ToolsOrGroup, ...] | None = None
    context_tokens: int | None = Field(default=None, ge=1000)
    max_rounds: int = Field(default=25, ge=1, le=200)
    tool_timeout: Seconds = 120
    question_timeout: Seconds = 3600
    outage_timeout: Seconds = 1800
    automation_outage_timeout: Seconds = 6 * 3600
    max_listed_tools: int = Field(default=64, ge=0)
    max_result_chars: int = Field(default=30_000, ge=200)

    @model_validator(mode="after")
    def _check_default_snippets(self) -> Self:
        if unknown := set(self.default_snippets) - self.snippets.keys():
            raise ValueError(f"default_snippets has {min(unknown)!r}, which is not under snippets")
        return self

    @model_validator(mode="after")
    def _check_keys_unused_by_runner(self) -> Self:
        ignored = {"models", "tools", "default_tools", "context_tokens", "tool_timeout", "max_listed_tools"}
        unused = ignored & self.model_fields_set
        if self.runner and unused:
            raise ValueError(f"{min(unused)} would have no effect, since a runner brings its own; remove it")
        return self
