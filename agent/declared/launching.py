"""Runs a declared command, and makes a result of its output."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent.declared.commands import Command
from agent.declared.scrubbing import Scrubber
from agent.duration import spoken
from agent.sandbox import programs
from agent.sandbox.capture import Capture, gap
from agent.sandbox.contract import Running, Unavailable
from agent.tools.contract import CutOff, ToolError
from agent.web.proxies import Proxies
from agent.wording import paragraphs


@dataclass(frozen=True)
class Launcher:
    folder: Path
    read_only: bool
    seconds: float
    scrub: Scrubber

    async def launch(self, command: Command) -> str:
        report = Running()
        variables = Proxies.from_environment().variables() | dict(command.env)
        try:
            async with programs.running(command.arguments, self.folder, variables, report):
                await asyncio.wait([report.ended], timeout=self.seconds)
                report.end(f"it timed out after {spoken(self.seconds)}")
        except Unavailable as error:
            raise ToolError(f"The command was not run, because {self.scrub(str(error))}.") from None
        ended = report.ended.result()
        output = await asyncio.to_thread(self._text, report.output, cut_off=isinstance(ended, str))
        if isinstance(ended, str):
            raise CutOff(ended, output)
        if not ended:
            return output or "It printed nothing."
        failure = paragraphs(f"It failed with status {ended}.", output)
        if self.read_only:
            raise ToolError(failure)
        return failure  # An error would mean that it had no effect, and may be repeated unasked.

    def _text(self, output: Capture, *, cut_off: bool) -> str:
        if not output.lost:
            return self.scrub(output.text, cut_after=cut_off)
        head, tail = output.ends
        return (
            self.scrub(head, cut_after=True) + gap(output.lost) + self.scrub(tail, cut_before=True, cut_after=cut_off)
        )
