"""`CommandExecutor`: runs a custom tool's command, and turns its output into the tool's result."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent.net.proxies import OutboundProxies
from agent.sandbox import programs
from agent.sandbox.base import CommandReport, CommandStartError
from agent.tools.base import CutOff, ToolError
from agent.util.durations import format_duration
from agent.util.formatting import paragraphs
from agent.util.output_capture import OutputCapture, gap_notice
from agent.util.secret_redactor import SecretRedactor
from bot.features.custom_tools.command_template import FilledCommand


@dataclass(frozen=True, kw_only=True)
class CommandExecutor:
    """Runs the commands of one custom tool on the host, in the config's folder, and redacts their output."""

    folder: Path
    read_only: bool
    timeout: float
    redact: SecretRedactor

    async def run(self, command: FilledCommand) -> str:
        report = CommandReport()
        variables = OutboundProxies.from_environment().variables() | dict(command.env)
        try:
            async with programs.run(command.arguments, self.folder, variables, report):
                await asyncio.wait([report.ended], timeout=self.timeout)
                report.end(f"it timed out after {format_duration(self.timeout)}")
        except CommandStartError as error:
            raise ToolError(f"The command was not run, because {self.redact(str(error))}.") from None
        status_or_cause = report.ended.result()
        output = await asyncio.to_thread(self._redact_output, report.output, cut_off=isinstance(status_or_cause, str))
        if isinstance(status_or_cause, str):
            raise CutOff(status_or_cause, output)
        if not status_or_cause:
            return output or "It printed nothing."
        failure = paragraphs(f"It failed with status {status_or_cause}.", output)
        if self.read_only:
            raise ToolError(failure)
        return failure  # A `ToolError` would mean that the call had no effect, and may be repeated without approval.

    def _redact_output(self, output: OutputCapture, *, cut_off: bool) -> str:
        if not output.dropped_bytes:
            return self.redact(output.text, cut_after=cut_off)
        head, tail = output.head_and_tail
        head = self.redact(head, cut_after=True)
        tail = self.redact(tail, cut_before=True, cut_after=cut_off)
        return head + gap_notice(output.dropped_bytes) + tail
