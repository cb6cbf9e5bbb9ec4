"""A `Model` that calls no LLM, and turns each request into one call of the `runner` tool.

That call is a write, so it is marked as started before it is sent, and a crash never sends it again.
"""

import json
from dataclasses import dataclass, replace

from agent.context.history import request_in
from agent.models.contract import Answer, Deltas, Model, ModelError, RawCall, Request
from agent.tools.running import cap
from agent.wording import escape
from storage.columns import new_id
from storage.records import CallState, Role

TOOL = "runner"
FINISHED = "It has finished."
WINDOW = 10_000_000
"""A context window so large that the bot never shortens the history. A runner does that itself."""


@dataclass(frozen=True)
class Usher:
    """Takes the place of an agent's model, and forwards each request to the agent's runner."""

    label: str
    own_model: Model
    """The agent's real model.

    It writes titles, and answers side questions and requests that need the bot's own tools.
    """
    own_request_prefix: str
    """The start of a request that needs the bot's own tools."""
    window: int = WINDOW

    async def answer(self, request: Request, deltas: Deltas) -> Answer:
        current = request_in(request.history)
        is_side_task = request.purpose == "aside" or (request.history and not request.history[-1].message.id)
        if is_side_task or (current and current.message.text.startswith(self.own_request_prefix)):
            without_runner = replace(request, tools=[tool for tool in request.tools if tool.name != TOOL])
            return await self.own_model.answer(without_runner, deltas)
        for entry in reversed(request.history):
            if entry.message.role in (Role.REQUEST, Role.STEER):
                arguments = json.dumps({"request": cap(entry.message.text, 2000)})
                return Answer(self.label, "", [RawCall(new_id(), TOOL, arguments)])
            for call in (call for call in entry.calls if call.tool == TOOL):
                if call.state is CallState.DONE:
                    return Answer(self.label, "", cut="" if call.result == FINISHED else call.result)
                raise ModelError(escape(_failure_notice(call.state, call.result)))
        raise ModelError("There is no request to give the runner.")


def _failure_notice(state: CallState, result: str) -> str:
    """Reword a failed call's result, which was written for a model, for the people in the thread."""
    if state is not CallState.UNKNOWN:
        return result.removeprefix("Error: ")
    cause = result.partition("because ")[2].partition(". It may or may not")[0]
    return f"The runner was cut off because {cause}. I have not sent the request again. Write to me to go on."
