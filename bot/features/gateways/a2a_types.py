"""Converts gateway requests to A2A tasks, and an agent to its A2A agent card."""

from importlib.metadata import version

from a2a import types as a2a
from a2a.helpers import new_data_part
from a2a.types import TaskState
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol

from bot.features.gateways.request_status import GatewayRequest, GatewayRequestStatus, State
from bot.features.gateways.service import GatewayService, digest
from storage.records import UserPrompt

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


def to_agent_card(agent: str, description: str, url: str) -> a2a.AgentCard:
    token = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="Bearer"))
    return a2a.AgentCard(
        name="Threadhand" if agent == "default" else agent,
        description=description,
        version=version("threadhand"),
        supported_interfaces=[
            a2a.AgentInterface(
                url=url, protocol_binding=TransportProtocol.JSONRPC.value, protocol_version=protocol_version
            )
            for protocol_version in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": token},
        security_requirements=[a2a.SecurityRequirement(schemes={"token": a2a.StringList()})],
        default_input_modes=INPUT_MODES,
        default_output_modes=[MARKDOWN, "text/plain"],
        skills=[a2a.AgentSkill(id=agent, name=agent, description=description, tags=["assistant"])],
    )


def to_task(service: GatewayService, request: GatewayRequest, current: GatewayRequestStatus) -> a2a.Task:
    """Return a request as a task. Its artifact is the answer, or the text so far while the agent is working."""
    if current.state is State.DONE:
        text = current.text
    elif current.state.is_final:
        text = ""
    else:
        text = current.streamed_text
    return a2a.Task(
        id=request.id,
        context_id=request.conversation,
        status=to_task_status(service, request, current),
        artifacts=[to_artifact(text)] if text else [],
    )


def to_artifact(text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id="answer", parts=[a2a.Part(text=text, media_type=MARKDOWN)])


def to_task_status(service: GatewayService, request: GatewayRequest, current: GatewayRequestStatus) -> a2a.TaskStatus:
    """Return a task's status. Its message says what the task waits for or why it failed, with each prompt as data."""
    task_status = a2a.TaskStatus(state=_STATES[current.state])
    task_status.timestamp.FromMicroseconds(round(current.at * 1e6))
    if text := _status_text(service, current):
        prompts = [prompt for prompt, _ in current.prompts]
        message = a2a.Message(
            message_id=digest(request.id, text, [prompt.id for prompt in prompts]),
            task_id=request.id,
            context_id=request.conversation,
            role=a2a.Role.ROLE_AGENT,
            parts=[a2a.Part(text=text, media_type=MARKDOWN), *map(_prompt_part, prompts)],
        )
        task_status.message.CopyFrom(message)
    return task_status


def _status_text(service: GatewayService, current: GatewayRequestStatus) -> str:
    if current.prompts:
        return service.describe_prompts(current)
    if current.state is State.DONE:
        return current.cut
    return current.text or current.delay_notice


def _prompt_part(prompt: UserPrompt) -> a2a.Part:
    return new_data_part(
        {"prompt_id": prompt.id, "kind": prompt.kind.value, "tool": prompt.tool, "options": [*prompt.options]}
    )
