"""A scripted stand-in for a model, which lets the bot run with no model server."""

import asyncio
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import available_timezones

from agent.llm.base import HistoryEntry, ModelAnswer, ModelError, ModelRequest, RawToolCall, TextSink
from agent.tools.base import Tool
from agent.tools.decorator import tool
from storage.records import CallState, MessageRole

_TOUR_ZONES = ("Europe/Lisbon", "Africa/Nairobi", "Asia/Kolkata", "Pacific/Auckland", "America/Lima")

_HELLO = """\
Hello! I am the **demo**: a script, not a real model. Everything around me is real, though, so let me show you.

Answers stream in as they are written. I can also use tools, and one that only reads runs without asking."""
_ASK = """\
The clock says **{time}**.

A tool that changes something has to ask first. I'd like to save a note. Approve it or deny it; \
you could even restart the server before you do."""
_STEER = """\
{outcome}

Last, steering. I am about to read the clock in five cities, slowly. **Send me another city while I work**, \
such as Tokyo, and I will change course."""
_CONNECT = """\
To connect a real model, stop the server and start it like this:

```sh
OPENAI_API_KEY=sk-... THREADHAND_MODEL=MODEL make run
```

Add `OPENAI_BASE_URL` for any compatible server. A local Ollama, llama.cpp or LM Studio is found by itself. \
`!help` lists the commands, and `!new` starts this tour again."""


def note_tool(file: Path) -> Tool:
    """Return the tool `save_note`. It writes, so that the demo has something real to ask approval for."""

    @tool(read_only=False)
    async def save_note(text: str) -> str:
        """Add a line to the demo's notes."""
        file.touch(0o600)
        with file.open("a", encoding="utf-8") as notes:
            notes.write(text + "\n")
        return f"Saved to {file.name} in the data folder."

    return save_note


@dataclass(frozen=True)
class DemoModel:
    """A `Model` that gives a newcomer a tour of streaming, a tool, an approval and steering."""

    word_seconds: float = 0.03
    label: str = "demo (a script, not a real model)"
    window: int | None = None

    async def answer(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        if not request.history[-1].message.turn_id:
            raise ModelError("The demo is only a script, and can't do that.")
        line = _next_line(request.history)
        for word in re.findall(r"\S+\s*", line.text):
            sink.add(word)
            await asyncio.sleep(self.word_seconds * line.slowness)
        return ModelAnswer(self.label, line.text, [line.call] if line.call else [])


@dataclass(frozen=True)
class _ScriptLine:
    """One answer of the script. `slowness` multiplies the pause after each word."""

    text: str
    call: RawToolCall | None = None
    slowness: int = 1


def _next_line(history: Sequence[HistoryEntry]) -> _ScriptLine:
    """Return the next answer. The script keeps no state: the tool calls so far show where the tour stands."""
    calls = [call for entry in history for call in entry.calls]
    last = history[-1].message
    if not calls:
        return _ScriptLine(_HELLO, _tool_call("current_time", timezone="UTC"))
    if len(calls) == 1:
        return _ScriptLine(
            _ASK.format(time=calls[0].result), _tool_call("save_note", text="Threadhand asked me first.")
        )
    if last.role is MessageRole.STEER:
        if zone := _find_time_zone(last.text):
            return _ScriptLine(f"You steered me, so {_city_of(zone)} it is.", _tool_call("current_time", timezone=zone))
        return _ScriptLine(f"You steered me: your message reached me in mid-turn, and I changed course.\n\n{_CONNECT}")
    if last.role is not MessageRole.ASSISTANT:
        return _ScriptLine(f"I am only a script, so I can't answer that.\n\n{_CONNECT}")
    if len(calls) == 2:
        saved = calls[1].state is CallState.DONE
        outcome = f"Approved, and done once. {calls[1].result}" if saved else "Not approved, so nothing was saved."
        return _ScriptLine(_STEER.format(outcome=outcome), _tool_call("current_time", timezone=_TOUR_ZONES[0]))

    last_zone = json.loads(calls[-1].arguments).get("timezone", "UTC")
    report = f"In {_city_of(last_zone)} it is {calls[-1].result}."
    visited = len(calls) - 2
    if visited >= len(_TOUR_ZONES) or any(entry.message.role is MessageRole.STEER for entry in history):
        return _ScriptLine(f"{report}\n\nThat was the tour. {_CONNECT}")
    zone = _TOUR_ZONES[visited]
    return _ScriptLine(f"{report} On to {_city_of(zone)}…", _tool_call("current_time", timezone=zone), slowness=10)


def _tool_call(name: str, **arguments: str) -> RawToolCall:
    return RawToolCall(secrets.token_hex(5), name, json.dumps(arguments))


def _city_of(zone: str) -> str:
    return zone.rpartition("/")[2].replace("_", " ")


def _find_time_zone(text: str) -> str | None:
    """Return the time zone of a city that the text names."""
    for zone in sorted(available_timezones()):
        is_city = "/" in zone and re.match("A|Europe|Indian|Pacific", zone)
        if is_city and re.search(rf"\b{re.escape(_city_of(zone))}\b", text, re.IGNORECASE):
            return zone
    return None
