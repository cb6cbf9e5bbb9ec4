"""Builds the `Tool` that the model calls from the settings of a custom tool."""

import hashlib
import json
from pathlib import Path
from typing import Any

from agent.files.file_reader import FileReader
from agent.tools.base import Caller, CallPreview, Tool, ToolOutput, TransactionContext
from agent.tools.declared_parameters import arguments_schema, resolve_arguments
from agent.util.formatting import code_block
from agent.util.secret_redactor import SecretRedactor
from bot.features.custom_tools.command_executor import CommandExecutor
from bot.features.custom_tools.command_template import FilledCommand
from bot.features.custom_tools.request_sender import RequestSender
from bot.features.custom_tools.settings import CustomToolSettings

_CLEANUP_SECONDS = 90
"""Added to the tool's own timeout, so that it can end its command and read the output before the turn gives up."""


def build_custom_tool(
    name: str, settings: CustomToolSettings, folder: Path, redactor: SecretRedactor, reader: FileReader
) -> Tool:
    sender = RequestSender(
        tool_name=name, read_only=settings.read_only, timeout=settings.timeout, redact=redactor, reader=reader
    )
    runner = CommandExecutor(folder=folder, read_only=settings.read_only, timeout=settings.timeout, redact=redactor)
    # If a reload changes these settings, the same arguments do something else, so an open prompt must be asked again.
    effect = (settings.method, settings.url, settings.headers, settings.body, settings.command, settings.env)

    def preview(arguments: dict[str, Any], context: TransactionContext) -> CallPreview:
        values = resolve_arguments(arguments, settings.parameters)
        settings.template.fill(values)  # Raises, so that nobody is asked to approve a call that would be refused.
        defaults = {key: value for key, value in values.items() if key not in arguments}
        text = f"By default:\n\n{code_block(json.dumps(defaults, ensure_ascii=False), 'json')}" if defaults else ""
        return CallPreview(text, basis=hashlib.sha256(repr((effect, defaults)).encode()).hexdigest())

    async def run(arguments: dict[str, Any], caller: Caller) -> ToolOutput:
        filled = settings.template.fill(resolve_arguments(arguments, settings.parameters))
        return await (runner.run(filled) if isinstance(filled, FilledCommand) else sender.send(filled))

    return Tool(
        name=name,
        description=settings.description,
        parameters=arguments_schema(settings.parameters),
        read_only=settings.read_only,
        run=run,
        timeout=settings.timeout + _CLEANUP_SECONDS,
        preview=preview,
    )
