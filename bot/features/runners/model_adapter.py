"""A `Model` that calls no LLM, and turns each request into one call of the `runner` tool.

That call is a write, so it is marked as started before it is sent, and a crash never sends it again.
"""

import json
from dataclasses import dataclass, replace

from agent.context.history import last_request
from agent.llm.base import Model, ModelAnswer, ModelError, ModelRequest, RawToolCall, TextSink
from agent.tools.execution import truncate_middle
from agent.util.formatting import escape_markdown
from storage.records import AnnotationKind, CallState, MessageRole, ToolCall
from storage.schema.columns import new_id

RUNNER_TOOL = "runner"
WINDOW = 10_000_000
"""A context window so large that the bot never shortens the history. A runner does that itself."""


@dataclass(frozen=True)
class RunnerModelAdapter:
    """Takes the place of an agent's model, and forwards each request to the agent's runner."""

    label: str
    own_model: Model
    """The agent's real model.

    It writes titles, and answers side questions and requests that need the bot's own tools.
    """
    window: int = WINDOW

    async def answer(self, request: ModelRequest, deltas: TextSink) -> ModelAnswer:
        """Call the runner for a new request.

        Once that call has ended, end the turn with its outcome. The runner streams its own text, so these answers have
        none.
        """
        current = last_request(request.history)
        is_side_task = request.purpose == "aside" or (request.history and not request.history[-1].message.id)
        if is_side_task or (current and current.message.is_annotated(AnnotationKind.FOR_OWN_MODEL)):
            without_runner = replace(request, tools=[tool for tool in request.tools if tool.name != RUNNER_TOOL])
            return await self.own_model.answer(without_runner, deltas)
        for entry in reversed(request.history):
            if entry.message.role in (MessageRole.REQUEST, MessageRole.STEER):
                arguments = json.dumps({"request": truncate_middle(entry.message.text, 2000)})
                return ModelAnswer(self.label, "", [RawToolCall(new_id(), RUNNER_TOOL, arguments)])
            for call in (call for call in entry.calls if call.tool == RUNNER_TOOL):
                if call.state is CallState.DONE:
                    return ModelAnswer(self.label, "", cut=call.facts.cause)
                raise ModelError(escape_markdown(_failure_notice(call)))
        raise ModelError("There is no request to give the runner.")


def _failure_notice(call: ToolCall) -> str:
    """Tell the people in the thread why a call failed. Its result was written for a model."""
    cause = call.facts.cause
    if cause and call.state is CallState.UNKNOWN:
        return f"The runner was cut off because {cause}. I have not sent the request again. Write to me to go on."
    return cause or call.result
