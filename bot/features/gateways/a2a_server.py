"""The A2A gateway: serves an agent over A2A's JSON-RPC binding.

The a2a library speaks the protocol. Its task store is not used, because a task is a `GatewayRequest`.
"""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import quote

from a2a import types as a2a
from a2a.helpers import get_data_parts
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_page_size
from aiohttp import web
from pydantic import ValidationError
from sqlalchemy import Connection
from starlette.routing import request_response

from agent.util.formatting import code_block, paragraphs
from bot.features.gateways import a2a_types, asgi
from bot.features.gateways.base import (
    HttpErrorDetails,
    ProtocolGateway,
    agent_description,
    as_json_rpc_error,
    choose_agent,
)
from bot.features.gateways.request_status import GatewayRequest, State
from bot.features.gateways.service import GatewayService, digest
from bot.web.api.operations import ApiContext
from bot.web.api.prompts import Decision, decide
from bot.web.errors import as_json_errors, json_error, validation_error
from storage.queries import prompts, sessions

MAX_LISTED_TASKS = 200
_A2A_ERRORS: dict[str, type[errors.A2AError]] = {
    "no_request": errors.TaskNotFoundError,
    "no_question": errors.UnsupportedOperationError,
    "not_text": errors.ContentTypeNotSupportedError,
    "no_push": errors.PushNotificationNotSupportedError,
}


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    """Convert exceptions to A2A errors. The library would show the client the message of any other exception."""
    try:
        with as_json_errors():
            yield
    except web.HTTPError as raised:
        details = HttpErrorDetails.from_error(raised)
        fallback = errors.InternalError if details.status >= 500 else errors.InvalidParamsError
        raise _A2A_ERRORS.get(details.code, fallback)(details.message) from None


@dataclass(frozen=True)
class _A2aRequestHandler(RequestHandler):
    """Implements A2A's methods for one client and one agent."""

    service: GatewayService

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            request = await self._submit(params)
            if params.configuration.return_immediately:
                status = await self.service.require_status(request)
            else:
                status = await self.service.wait(request)
            return a2a_types.to_task(self.service, request, status)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _as_a2a_errors():
            async with aclosing(self._events(await self._submit(params), to_the_end=False)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with _as_a2a_errors():
            request = self.service.parse_request_id(params.id)
            status = await self.service.require_status(request)
        if status.state.is_final:
            raise errors.UnsupportedOperationError("That task is over. GetTask gives its result.")
        with _as_a2a_errors():
            async with aclosing(self._events(request, to_the_end=True)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            request = self.service.parse_request_id(params.id)
            return a2a_types.to_task(self.service, request, await self.service.require_status(request))

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            request = self.service.parse_request_id(params.id)
            status = await self.service.stop(request)
        if status.state.is_final and status.state is not State.STOPPED:
            raise errors.TaskNotCancelableError("That task was over already.")
        return a2a_types.to_task(self.service, request, status)

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        validate_page_size(size)
        if not re.fullmatch("[0-9]{0,3}", params.page_token):
            raise errors.InvalidParamsError("pageToken: it must be the nextPageToken of the page before.")
        with _as_a2a_errors():
            latest = await self.service.ctx.db.read(self.service.latest_requests, params.context_id, MAX_LISTED_TASKS)
        latest.sort(key=lambda pair: -pair[1].at)
        tasks = [a2a_types.to_task(self.service, request, status) for request, status in latest]
        since = params.status_timestamp_after.ToMicroseconds()
        tasks = [task for task in tasks if task.status.timestamp.ToMicroseconds() >= since]
        if params.status:
            tasks = [task for task in tasks if task.status.state == params.status]
        start = int(params.page_token or 0)
        next_token = str(start + size) if start + size < len(tasks) else ""
        return a2a.ListTasksResponse(
            tasks=tasks[start : start + size], next_page_token=next_token, page_size=size, total_size=len(tasks)
        )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is only the one card.")

    async def _push_not_supported(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _push_not_supported
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _push_not_supported

    async def _submit(self, params: a2a.SendMessageRequest) -> GatewayRequest:
        """Submit a message: a new request, or for an existing task a decision or an answer."""
        service = self.service
        message = params.message
        if params.configuration.HasField("task_push_notification_config"):
            raise json_error(
                web.HTTPBadRequest, "no_push", "There are no push notifications. Stream the task, or poll it."
            )
        if not message.task_id:
            request = service.request_for(message.context_id, message.message_id)
            await service.ask(request, _text_of(message))
            return request
        request = service.parse_request_id(message.task_id)
        await service.require_status(request)
        if message.context_id not in ("", request.conversation):
            raise json_error(web.HTTPBadRequest, "invalid", "contextId: it is not that of the task.")
        data = next(iter(get_data_parts(message.parts)), None)
        if len(message.parts) == 1 and isinstance(data, dict) and "prompt_id" in data:
            prompt_id = str(data.pop("prompt_id"))[:64]
            await self._decide(request, prompt_id, data | {"id": digest(message.message_id)})
        else:
            await service.answer(request, message.message_id, _text_of(message))
        return request

    async def _decide(self, request: GatewayRequest, prompt_id: str, fields: dict[str, Any]) -> None:
        try:
            decision = Decision.model_validate(fields)
        except ValidationError as failure:
            raise validation_error(failure, "data") from None
        if not await self.service.ctx.db.read(_has_prompt, request, prompt_id):
            raise json_error(web.HTTPNotFound, "no_prompt", "That task has no such prompt.")
        await decide(self.service.ctx, prompt_id, decision)

    async def _events(self, request: GatewayRequest, *, to_the_end: bool) -> AsyncGenerator[Event, None]:
        """Yield the task, and then its updates. Unless `to_the_end` is set, stop when the task needs input.

        The artifact grows as the model writes. At the end it is replaced by the answer alone, without the model's
        remarks between tool calls.
        """
        ids: dict[str, Any] = {"task_id": request.id, "context_id": request.conversation}
        sent_text = ""
        reported = None
        async with aclosing(self.service.follow(request)) as statuses:
            async for status in statuses:
                task_status = a2a_types.to_task_status(self.service, request, status)
                text = status.streamed_text
                if reported is None:
                    yield a2a_types.to_task(self.service, request, status)
                    sent_text = text
                elif status.state is State.DONE and (status.text or sent_text):
                    yield a2a.TaskArtifactUpdateEvent(
                        **ids, artifact=a2a_types.to_artifact(status.text), last_chunk=True
                    )
                elif not (status.state.is_final or sent_text.startswith(text)):
                    kept_chars = len(sent_text) if text.startswith(sent_text) else 0
                    sent_text = text
                    artifact = a2a_types.to_artifact(text[kept_chars:])
                    yield a2a.TaskArtifactUpdateEvent(**ids, artifact=artifact, append=kept_chars > 0)
                if reported not in (None, (task_status.state, task_status.message)):
                    yield a2a.TaskStatusUpdateEvent(**ids, status=task_status)
                reported = (task_status.state, task_status.message)
                if status.state is State.WAITING and not to_the_end:
                    return


def _has_prompt(conn: Connection, request: GatewayRequest, prompt_id: str) -> bool:
    prompt = prompts.get(conn, prompt_id)
    return bool(prompt and sessions.get(conn, prompt.session_id).thread == request.thread)


def _text_of(message: a2a.Message) -> str:
    texts = []
    for part in message.parts:
        if part.HasField("text"):
            texts.append(part.text)
        elif part.HasField("data"):
            texts.append(code_block(json.dumps(get_data_parts([part])[0], ensure_ascii=False), "json"))
        else:
            raise json_error(web.HTTPBadRequest, "not_text", "Only parts of text and of data are taken, and no files.")
    return paragraphs(*texts)


async def _serve_card(ctx: ApiContext) -> web.Response:
    agent = choose_agent(ctx, ctx.path_parameters.get("agent"))
    settings = ctx.auth.settings
    base = settings.url(0) if settings.public_url else f"{ctx.request.scheme}://{ctx.request.host}"
    card = a2a_types.to_agent_card(agent, agent_description(ctx, agent), f"{base}/a2a/{quote(agent, safe='')}")
    return web.json_response(agent_card_to_dict(card))


async def _serve_rpc(ctx: ApiContext) -> web.StreamResponse:
    service = GatewayService(ctx, "a2a", choose_agent(ctx, ctx.path_parameters["agent"]))
    dispatcher = JsonRpcDispatcher(_A2aRequestHandler(service), enable_v0_3_compat=True)
    return await asgi.run_asgi(request_response(dispatcher.handle_requests), ctx.request)


GATEWAY = ProtocolGateway(
    {
        ("GET", AGENT_CARD_WELL_KNOWN_PATH): _serve_card,
        ("GET", f"/a2a/{{agent}}{AGENT_CARD_WELL_KNOWN_PATH}"): _serve_card,
        ("POST", "/a2a/{agent}"): _serve_rpc,
    },
    as_json_rpc_error,
)
