"""Handles what a runner sends during one request: its text, its progress, and its requests for permission."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from acp import schema

from agent.sandbox.command_line import with_split_command
from agent.tools.base import Caller, CallPreview, CutOff, NestedAgentHost, Tool
from agent.util.diffs import format_diff
from agent.util.formatting import code_block, escape_markdown, one_line, paragraphs
from bot.features.runners.acp_connection import PERMISSION_REFUSED
from bot.features.runners.model_adapter import RUNNER_TOOL
from storage.engine.database import StorageError
from storage.records import CallProgress, ToolCall

MAX_ANSWER_CHARS = 200_000
_MAX_PROGRESS_LINES = 8
_MAX_TRACKED_CALLS = 1000
_STATES: dict[str | None, Literal["running", "done", "failed"]] = {"completed": "done", "failed": "failed"}


@dataclass(kw_only=True)
class AcpEventHandler:
    """Streams a runner's updates to the thread, and has its tool calls judged by the bot's rules."""

    caller: Caller
    stage: NestedAgentHost
    chars: int = 0
    """How many characters the runner has sent, whether they were shown or not."""
    _calls: dict[str, schema.ToolCallUpdate] = field(default_factory=dict)
    _progress: dict[str, CallProgress] = field(default_factory=dict)
    _approved: dict[str, ToolCall] = field(default_factory=dict)
    """The stored calls that were allowed and have not ended yet, by the runner's id for each."""
    _separator: str = ""

    @property
    def has_started_work(self) -> bool:
        return bool(self.chars or self._calls)

    def on_update(self, update: object) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._on_text(text)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._on_tool_call(self._merge_update(update))

    async def on_permission_request(
        self, request: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse:
        """Have a call judged by the rules and, if they ask, by a person.

        The runner never gets the answer "always", since its later calls would then skip the rules.
        """
        call = self._merge_update(request)
        option_ids = {option.kind: option.option_id for option in options}
        self._progress.clear()
        started = None
        if "allow_once" in option_ids:
            try:
                with self.caller.unhurried():
                    started = await self.stage.start_call(_as_tool(call), json.dumps(_arguments(call)))
            except (StorageError, CutOff):
                return PERMISSION_REFUSED
        if started:
            self._end_without_result(call.tool_call_id)
            self._approved[call.tool_call_id] = started
        chosen = option_ids.get("allow_once" if started else "reject_once")
        if chosen is None:
            return PERMISSION_REFUSED
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    def finish(self) -> None:
        """End the allowed calls whose result the runner never reported."""
        for call_id in list(self._approved):
            self._end_without_result(call_id)

    def _on_text(self, text: str) -> None:
        chars_left = MAX_ANSWER_CHARS - self.chars
        if chars_left > 0:
            self.stage.stream_text(self._separator + text[:chars_left])
        self.chars += len(text)
        self._separator = ""

    def _on_tool_call(self, call: schema.ToolCallUpdate) -> None:
        call_id = call.tool_call_id
        state = _STATES.get(call.status, "running")
        self._progress[call_id] = CallProgress(call_id, one_line(call.title or "a tool", 64), state)
        self._progress = dict(list(self._progress.items())[-_MAX_PROGRESS_LINES:])
        self.stage.show_progress(list(self._progress.values()))
        self._separator = "\n\n"
        if state != "running" and call_id in self._approved:
            self.stage.end_call(self._approved.pop(call_id), _output_text(call), failed=state == "failed")

    def _end_without_result(self, call_id: str) -> None:
        if call := self._approved.pop(call_id, None):
            self.stage.end_call(call, "The runner did not say how it ended.")

    def _merge_update(self, update: schema.ToolCall | schema.ToolCallUpdate) -> schema.ToolCallUpdate:
        """Return all that is known of a call after this update, which has only the fields that have changed."""
        known = self._calls.pop(update.tool_call_id, None) or schema.ToolCallUpdate(tool_call_id=update.tool_call_id)
        changed = {name: value for name in schema.ToolCallUpdate.model_fields if (value := getattr(update, name))}
        if len(self._calls) >= _MAX_TRACKED_CALLS:
            del self._calls[next(iter(self._calls))]
        merged = known.model_copy(update=changed)
        self._calls[update.tool_call_id] = merged
        return merged


def _arguments(call: schema.ToolCallUpdate) -> dict[str, Any]:
    """Return the arguments that the rules and the approval prompt see."""
    arguments: dict[str, Any] = {"title": call.title or ""}
    if paths := [location.path for location in (*(call.locations or ()), *_diffs(call))]:
        arguments["paths"] = list(dict.fromkeys(paths))
    if isinstance(call.raw_input, dict):
        # A model writes the input, so it must not overwrite what the runner itself says about the call.
        for name, value in call.raw_input.items():
            arguments[f"input_{name}" if name in ("title", "paths") else name] = value
    elif call.raw_input:
        arguments["input"] = call.raw_input
    return arguments


def _as_tool(call: schema.ToolCallUpdate) -> Tool:
    """Return a `Tool` that stands for the runner's call before the rules. The bot never runs it."""

    async def never(arguments: dict[str, Any], caller: Caller) -> str:
        raise AssertionError("the runner makes its own calls")

    changes = (
        paragraphs(escape_markdown(edit.path), code_block(format_diff(edit.old_text or "", edit.new_text), "diff"))
        for edit in _diffs(call)
    )
    preview = CallPreview(paragraphs(*changes))
    return Tool(
        name=f"{RUNNER_TOOL}__{call.kind or 'other'}",
        description="",
        parameters={},
        read_only=False,
        run=never,
        in_project=True,
        preview=lambda *_: preview,
        judged_as=with_split_command,
    )


def _diffs(call: schema.ToolCallUpdate) -> list[schema.FileEditToolCallContent]:
    return [item for item in call.content or () if isinstance(item, schema.FileEditToolCallContent)]


def _output_text(call: schema.ToolCallUpdate) -> str:
    blocks = (item.content for item in call.content or () if isinstance(item, schema.ContentToolCallContent))
    return paragraphs(*(block.text for block in blocks if isinstance(block, schema.TextContentBlock)))
