"""Builds the `Tool` that the model calls from the settings of a custom tool."""

import hashlib
import json
from pathlib import Path
from typing import Any

from agent.declared.commands import FilledCommand
from agent.declared.launching import CommandRunner
from agent.declared.parameters import schema_of, values_of
from agent.declared.scrubbing import Scrubber
from agent.declared.sending import RequestSender
from agent.declared.settings import DeclaredTool
from agent.files.reading import Reader
from agent.tools.contract import Caller, Desk, Output, Preview, Tool
from agent.wording import fenced

_CLEANUP_SECONDS = 90
"""Added to the tool's own timeout, so that it can end its command and read the output before the turn gives up."""


def build_custom_tool(name: str, settings: DeclaredTool, folder: Path, redactor: Scrubber, reader: Reader) -> Tool:
    sender = RequestSender(
        tool_name=name, read_only=settings.read_only, timeout=settings.timeout, redact=redactor, reader=reader
    )
    runner = CommandRunner(folder=folder, read_only=settings.read_only, timeout=settings.timeout, redact=redactor)
    # If a reload changes these settings, the same arguments do something else, so an open prompt must be asked again.
    effect = (settings.method, settings.url, settings.headers, settings.body, settings.command, settings.env)

    def preview(arguments: dict[str, Any], desk: Desk) -> Preview:
        values = values_of(arguments, settings.parameters)
        settings.template.fill(values)  # Raises, so that nobody is asked to approve a call that would be refused.
        defaults = {key: value for key, value in values.items() if key not in arguments}
        text = f"By default:\n\n{fenced(json.dumps(defaults, ensure_ascii=False), 'json')}" if defaults else ""
        return Preview(text, basis=hashlib.sha256(repr((effect, defaults)).encode()).hexdigest())

    async def run(arguments: dict[str, Any], caller: Caller) -> Output:
        filled = settings.template.fill(values_of(arguments, settings.parameters))
        return await (runner.run(filled) if isinstance(filled, FilledCommand) else sender.send(filled))

    return Tool(
        name=name,
        description=settings.description,
        parameters=schema_of(settings.parameters),
        read_only=settings.read_only,
        run=run,
        timeout=settings.timeout + _CLEANUP_SECONDS,
        preview=preview,
    )
