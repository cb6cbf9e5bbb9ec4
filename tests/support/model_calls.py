"""Helpers for tests that call the fake model server directly, with no turn around the call."""

from dataclasses import replace
from itertools import count

from agent.llm.base import HistoryEntry, ModelRequest, UsageTracker
from storage.records import BillingScope, CallState, Message, MessageRole, ToolCall
from tests.support.fakes.model import Say, refusal
from tests.support.turn_rig import ANA, chat_model

FIRST_MESSAGE = HistoryEntry(Message(1, MessageRole.REQUEST, ANA, "hi", 0))
STEER = HistoryEntry(Message(3, MessageRole.STEER, ANA, "also this", 0))
_call_ids = count(1)


class RecordingSink(list):
    """A `TextSink` that is the list of the pieces on show now. `ever` also has the text that was cleared."""

    ever = ""

    def add(self, text):
        self.append(text)
        self.ever += text


def usage_tracker():
    return UsageTracker(BillingScope("ana", "here", "s"))


def model_request(*history, **fields):
    """Return a request whose history is Ana's "hi" followed by these entries."""
    return replace(ModelRequest("Help.", [FIRST_MESSAGE, *history], [], usage_tracker()), **fields)


def as_history_entry(model_answer):
    """Return the answer as an entry of the history, in which each of its tool calls has the result "ok"."""
    calls = [
        ToolCall(next(_call_ids), "", 2, call.id, call.name, call.arguments, "", True, "", CallState.DONE, "ok")
        for call in model_answer.calls
    ]
    return HistoryEntry(
        Message(2, MessageRole.ASSISTANT, None, model_answer.text, 0, replay=model_answer.replay), calls
    )


async def ask_model(model, *answers, shown=None, **fields):
    """Give the fake server these answers, and make one call to it. `fields` are those of the request."""
    model.answers(*answers)
    async with chat_model(model) as client:
        return await client.answer(model_request(**fields), RecordingSink() if shown is None else shown)


async def assert_learns_quirk(model, objection, asked, **settings):
    """Check that one refusal is enough to teach the client a quirk, and return the request that the server accepts.

    The server refuses each request for which `objection` returns a message. The request `asked` is made twice.
    """

    def script(heard):
        message = objection(heard)
        return refusal(message) if message else Say("Fine.")

    model.script = script
    async with chat_model(model, **settings) as client:
        assert [(await client.answer(asked, RecordingSink())).text for _ in range(2)] == ["Fine."] * 2
    assert len(model.heard) == 3 and model.heard[1].raw == model.heard[2].raw
    return model.heard[2]
