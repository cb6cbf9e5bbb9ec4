"""Asks a model again when its answer is empty, or has a tool call in its text."""

from dataclasses import replace

import structlog

from agent.models.contract import Answer, Deltas, ModelError, Request
from agent.models.served import ServedModel

log = structlog.get_logger()

MOST_CALLS_IN_TEXT = 3
EMPTY = "[System: your last message was empty. Go on with the task, or answer now.]"
CALL_IN_TEXT = (
    "[System: your last message had a tool call in its text. That call was not run, and the message was not shown. "
    "Make the call through the tool interface, or answer in plain words.]"
)
CALLS_NOT_PARSED = (
    "The model keeps writing its tool calls as text, so I could not run them. "
    "An operator should check that its server parses this model's tool calls."
)


async def usable_answer(model: ServedModel, request: Request, deltas: Deltas) -> Answer:
    """A call in the text is never run, because the text may only be quoting a page or a file."""
    calls_in_text, was_empty = 0, False
    while True:
        answer = await model.answer(request, deltas)
        if answer.calls or answer.cut:
            return answer
        if answer.had_call_in_text:
            log.warning("a model wrote a tool call as text", model=model.label)
            if (calls_in_text := calls_in_text + 1) == MOST_CALLS_IN_TEXT:
                if request.must_answer:
                    return answer
                raise ModelError(CALLS_NOT_PARSED)
            request = replace(request, reminder=CALL_IN_TEXT)
        elif not (answer.text.strip() or was_empty):
            request, was_empty = replace(request, reminder=EMPTY), True
        else:
            return answer
        deltas.clear()
