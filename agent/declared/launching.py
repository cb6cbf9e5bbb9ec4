"""`CommandRunner`: runs a custom tool's command, and turns its output into the tool's result."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent.declared.commands import FilledCommand
from agent.declared.scrubbing import Scrubber
from agent.duration import spoken
from agent.sandbox import programs
from agent.sandbox.capture import Capture, gap
from agent.sandbox.contract import Running, Unavailable
from agent.tools.contract import CutOff, ToolError
from agent.web.proxies import Proxies
from agent.wording import paragraphs


@dataclass(frozen=True, kw_only=True)
class CommandRunner:
    """Runs the commands of one custom tool on the host, in the config's folder, and redacts their output."""

    folder: Path
    read_only: bool
    timeout: float
    redact: Scrubber

    async def run(self, command: FilledCommand) -> str:
        report = Running()
        variables = Proxies.from_environment().variables() | dict(command.env)
        try:
            async with programs.running(command.arguments, self.folder, variables, report):
                await asyncio.wait([report.ended], timeout=self.timeout)
                report.end(f"it timed out after {spoken(self.timeout)}")
        except Unavailable as error:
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

    def _redact_output(self, output: Capture, *, cut_off: bool) -> str:
        if not output.lost:
            return self.redact(output.text, cut_after=cut_off)
        head, tail = output.ends
        head = self.redact(head, cut_after=True)
        tail = self.redact(tail, cut_before=True, cut_after=cut_off)
        return head + gap(output.lost) + tail
