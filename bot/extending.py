"""The public Python API: everything that an extension needs. Only these names stay the same from release to release."""

from agent.hooks.contract import (
    AfterModel,
    AfterTool,
    BeforeModel,
    BeforeTool,
    Compaction,
    MessageIn,
    TurnEnd,
    Veto,
    hook,
)
from agent.tools.contract import Caller, CutOff, Question, ToolError
from agent.tools.function import tool
from channels.contract import Decision, Inbound, Inbox, Post, Profile, RateLimited, Refused, Unreachable
from channels.plain import PlainChannel

__all__ = [
    "AfterModel",
    "AfterTool",
    "BeforeModel",
    "BeforeTool",
    "Caller",
    "Compaction",
    "CutOff",
    "Decision",
    "Inbound",
    "Inbox",
    "MessageIn",
    "PlainChannel",
    "Post",
    "Profile",
    "Question",
    "RateLimited",
    "Refused",
    "ToolError",
    "TurnEnd",
    "Unreachable",
    "Veto",
    "hook",
    "tool",
]
