"""Exchanges as A2A's tasks, and an agent as its card."""

from importlib.metadata import version

from a2a import types as a2a
from a2a.helpers import new_data_part
from a2a.types import TaskState
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol

from bot.http.fronts.porter import Porter, digest
from bot.http.fronts.standing import Exchange, Standing, State

MARKDOWN = "text/markdown"
INPUT_MODES = ("text/plain", MARKDOWN, "application/json")
_STATES = {
    State.QUEUED: TaskState.TASK_STATE_SUBMITTED,
    State.WORKING: TaskState.TASK_STATE_WORKING,
    State.WAITING: TaskState.TASK_STATE_INPUT_REQUIRED,
    State.DONE: TaskState.TASK_STATE_COMPLETED,
    State.STOPPED: TaskState.TASK_STATE_CANCELED,
    State.FAILED: TaskState.TASK_STATE_FAILED,
    State.REFUSED: TaskState.TASK_STATE_REJECTED,
}


def card(agent: str, description: str, url: str) -> a2a.AgentCard:
    token = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="Bearer"))
    return a2a.AgentCard(
        name="Threadhand" if agent == "default" else agent,
        description=description,
        version=version("threadhand"),
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding=TransportProtocol.JSONRPC.value, protocol_version=each)
            for each in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": token},
        security_requirements=[a2a.SecurityRequirement(schemes={"token": a2a.StringList()})],
        default_input_modes=INPUT_MODES,
        default_output_modes=[MARKDOWN, "text/plain"],
        skills=[a2a.AgentSkill(id=agent, name=agent, description=description, tags=["assistant"])],
    )


def task(porter: Porter, exchange: Exchange, now: Standing) -> a2a.Task:
    written = now.text if now.state is State.DONE else "" if now.state.over else now.said
    artifacts = [answer(written)] if written else []
    return a2a.Task(
        id=exchange.id, context_id=exchange.conversation, status=status(porter, exchange, now), artifacts=artifacts
    )


def answer(text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id="answer", parts=[a2a.Part(text=text, media_type=MARKDOWN)])


def status(porter: Porter, exchange: Exchange, now: Standing) -> a2a.TaskStatus:
    made = a2a.TaskStatus(state=_STATES[now.state])
    made.timestamp.FromMicroseconds(round(now.at * 1e6))
    if text := porter.asked(now) if now.prompts else now.cut if now.state is State.DONE else now.text or now.delay:
        facts = [
            new_data_part(
                {"prompt_id": each.id, "kind": each.kind.value, "tool": each.tool, "options": [*each.options]}
            )
            for each, _ in now.prompts
        ]
        said = a2a.Message(
            message_id=digest(exchange.id, text, [each.id for each, _ in now.prompts]),
            task_id=exchange.id,
            context_id=exchange.conversation,
            role=a2a.Role.ROLE_AGENT,
            parts=[a2a.Part(text=text, media_type=MARKDOWN), *facts],
        )
        made.message.CopyFrom(said)
    return made
