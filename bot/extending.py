"""The public Python API: everything that an extension needs. Only these names stay the same from release to release."""

from agent.hooks.base import AfterModel, AfterTool, BeforeModel, BeforeTool, Compaction, MessageIn, TurnEnd, Veto, hook
from agent.tools.base import Caller, CutOff, Question, ToolError
from agent.tools.decorator import tool
from channels.base import Decision, Inbound, Inbox, PlainChannel, Post, Profile, RateLimited, Refused, Unreachable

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
