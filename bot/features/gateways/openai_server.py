"""The OpenAI gateway: serves the chat completions API, with each agent as a model."""

import json
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from aiohttp import web
from pydantic import ValidationError

from agent.util.formatting import paragraphs
from bot.features.gateways import store
from bot.features.gateways.base import HttpErrorDetails, ProtocolGateway, allowed_agents, choose_agent
from bot.features.gateways.conversation_matcher import ConversationMatcher, MatchedRequest
from bot.features.gateways.openai_request import CompletionRequest
from bot.features.gateways.request_status import GatewayRequestStatus, State
from bot.features.gateways.service import GatewayService, digest, validate_text
from bot.web.api import events
from bot.web.api.messages import wait_until_handled
from bot.web.api.operations import ApiContext
from bot.web.errors import as_json_errors, json_error, read_body, validation_error
from bot.web.sse import open_event_stream

RESTART_NOTICE = "*The model broke off, and begins again.*"
_OPENAI_ERROR_CODES = {"no_agent": "model_not_found", "signed_out": "invalid_api_key"}
# Clients retry by themselves after a 5xx status, so a turn that has run never ends with one.
_ERROR_FOR_STATE: dict[State, type[web.HTTPError]] = {
    State.FAILED: web.HTTPFailedDependency,
    State.STOPPED: web.HTTPGone,
    State.REFUSED: web.HTTPTooManyRequests,
}
_NO_RETRY = {"X-Should-Retry": "false"}


@dataclass
class _StreamedText:
    """The text that a stream has sent.

    A stream can only add text, although the model may start its draft again and prompts come in between.
    """

    sent: str = ""
    model_text: str = ""
    """The model's part of what was sent, without notices."""
    new_paragraph: bool = True
    """Whether the next text begins a paragraph."""

    def add_model_text(self, current: str) -> str:
        """Take all that the model has written so far, and return what to send next."""
        previous = self.model_text
        if previous.startswith(current):
            return ""
        self.model_text = current
        if current.startswith(previous):
            return self._add(current[len(previous) :])
        return self.add_notice(RESTART_NOTICE) + self._add(current[_shared_paragraph_chars(previous, current) :])

    def add_notice(self, text: str) -> str:
        """Return what to send so that the text stands in a paragraph of its own."""
        self.new_paragraph = True
        added = self._add(text)
        self.new_paragraph = True
        return added

    def _add(self, text: str) -> str:
        if self.new_paragraph:
            gap = "\n\n" if self.sent else ""
            text = gap + text.lstrip("\n")
            self.new_paragraph = False
        self.sent += text
        return text


def _shared_paragraph_chars(first: str, second: str) -> int:
    """Return the length of the whole paragraphs with which both texts begin."""
    pairs = zip(first.split("\n\n"), second.split("\n\n"), strict=False)
    shared = takewhile(lambda pair: pair[0] == pair[1], pairs)
    return sum(len(paragraph) + 2 for paragraph, _ in shared)


@dataclass(frozen=True)
class _CompletionResponder:
    """Waits for the agent's answer to one request, and sends it as a completion or as a stream of chunks."""

    service: GatewayService
    matcher: ConversationMatcher
    matched: MatchedRequest
    created: int

    async def respond(self) -> web.Response:
        status = await self.service.wait(self.matched.request)
        if status.prompts and not status.question:
            message = paragraphs(
                self.service.describe_prompts(status), "Once it is decided, send the same request again for the answer."
            )
            raise json_error(web.HTTPConflict, "approval_required", message, headers=_NO_RETRY)
        text = self.service.describe_prompts(status) if status.question else status.text
        await self._settle(status, text)
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": _finish_reason(status)}
        return web.json_response(self._response_body("chat.completion", choice) | await self._usage(status))

    async def respond_with_stream(self, *, with_usage: bool) -> web.StreamResponse:
        # A refusal can have an HTTP status only before the stream is opened, so check for one first.
        await wait_until_handled(self.service.ctx, self.matched.request.key)
        status = await self.service.require_status(self.matched.request)
        if status.state is State.REFUSED:
            await self._settle(status, "")
        stream = await open_event_stream(self.service.ctx.request)
        with suppress(ConnectionError):
            try:
                with as_json_errors():
                    status = await self._stream_answer(stream)
                    await stream.write(self._chunk({}, _finish_reason(status)))
                    if with_usage:
                        await stream.write(
                            _sse_frame(self._response_body("chat.completion.chunk") | await self._usage(status))
                        )
            except web.HTTPError as raised:
                await stream.write(_sse_frame(_as_openai_error(HttpErrorDetails.from_error(raised))))
            await stream.write(b"data: [DONE]\n\n")
        return stream

    async def _stream_answer(self, stream: web.StreamResponse) -> GatewayRequestStatus:
        """Stream the agent's text, and return the last status.

        The stream stays open while an approval is awaited. It ends at a question, which the next request answers.
        """
        text = _StreamedText()
        announced_prompts: set[str] = set()
        written_at = time.monotonic()
        await stream.write(self._chunk({"role": "assistant", "content": ""}))
        async with aclosing(self.service.follow(self.matched.request)) as statuses:
            async for status in statuses:
                text.model_text = text.model_text or status.streamed_text[: self.matched.shown_chars]
                delta = text.add_model_text(status.streamed_text)
                prompt_ids = {prompt.id for prompt, _ in status.prompts}
                if status.question or prompt_ids - announced_prompts:
                    delta += text.add_notice(self.service.describe_prompts(status))
                    announced_prompts |= prompt_ids
                if delta or time.monotonic() - written_at >= events.KEEPALIVE_SECONDS:
                    await stream.write(self._chunk({"content": delta}) if delta else b":\n\n")
                    written_at = time.monotonic()
                if status.question:
                    break
        await self._settle(status, text.sent)
        return status

    async def _settle(self, status: GatewayRequestStatus, answer: str) -> None:
        """Record the outcome for the conversation matcher. Raises the HTTP error of a request that has no answer."""
        error_class = _ERROR_FOR_STATE.get(status.state)
        await self.service.ctx.db.write(self.matcher.settle, self.matched, None if error_class else answer, time.time())
        if error_class:
            raise json_error(error_class, status.state, status.text, headers=_NO_RETRY)

    async def _usage(self, status: GatewayRequestStatus) -> dict[str, Any]:
        input_tokens, output_tokens = await self.service.ctx.db.read(
            store.token_totals, [turn.id for turn in status.turns]
        )
        return {
            "usage": {
                "prompt_tokens": input_tokens,
                "completion_tokens": output_tokens,
                "total_tokens": input_tokens + output_tokens,
            }
        }

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> bytes:
        return _sse_frame(self._response_body("chat.completion.chunk", {"delta": delta, "finish_reason": finish}))

    def _response_body(self, kind: str, *choices: dict[str, Any]) -> dict[str, Any]:
        header = {"id": f"chatcmpl-{digest(str(self.matched))}", "object": kind, "created": self.created}
        return header | {"model": self.service.agent, "choices": [{"index": 0} | choice for choice in choices]}


def _finish_reason(status: GatewayRequestStatus) -> str:
    return "length" if status.cut else "stop"


def _sse_frame(event: object) -> bytes:
    return f"data: {json.dumps(event)}\n\n".encode()


async def _create_completion(ctx: ApiContext) -> web.StreamResponse:
    try:
        body = CompletionRequest.model_validate_json(await read_body(ctx.request))
    except ValidationError as failure:
        raise validation_error(failure) from None
    service = GatewayService(ctx, "openai", choose_agent(ctx, body.model))
    text = validate_text(body.messages[-1].content)
    matcher = ConversationMatcher(
        service=service,
        messages=body.roles_and_texts,
        idempotency_key=ctx.request.headers.get("Idempotency-Key", ""),
        is_retry=ctx.request.headers.get("X-Stainless-Retry-Count", "0") != "0",
    )
    matched = await ctx.db.write(matcher.match, time.time())
    if matched.answer_id:
        try:
            await service.answer(matched.request, matched.answer_id, text)
        except web.HTTPConflict as conflict:
            await ctx.db.write(matcher.settle, matched, None, time.time())
            conflict.headers.update(_NO_RETRY)
            raise
    else:
        history = [(role, content) for role, content in body.roles_and_texts[:-1] if content]
        await service.ask(matched.request, text, history)

    responder = _CompletionResponder(service, matcher, matched, int(time.time()))
    if not body.stream:
        return await responder.respond()
    return await responder.respond_with_stream(
        with_usage=bool(body.stream_options and body.stream_options.include_usage)
    )


def _as_model(agent: str) -> dict[str, object]:
    return {"id": agent, "object": "model", "created": 0, "owned_by": "threadhand"}


async def _list_models(ctx: ApiContext) -> web.Response:
    return web.json_response({"object": "list", "data": [_as_model(agent) for agent in allowed_agents(ctx)]})


async def _get_model(ctx: ApiContext) -> web.Response:
    return web.json_response(_as_model(choose_agent(ctx, ctx.path_parameters["agent"])))


async def _no_route(ctx: ApiContext) -> web.Response:
    raise json_error(web.HTTPNotFound, "no_route", "There are only POST /v1/chat/completions and GET /v1/models.")


def _as_openai_error(error: HttpErrorDetails) -> object:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    field = error.details[0]["field"] if isinstance(error.details, list) else None
    code = _OPENAI_ERROR_CODES.get(error.code, error.code)
    return {"error": {"message": error.message, "type": kind, "param": field, "code": code}}


GATEWAY = ProtocolGateway(
    {
        ("POST", "/v1/chat/completions"): _create_completion,
        ("GET", "/v1/models"): _list_models,
        ("GET", "/v1/models/{agent}"): _get_model,
        ("*", "/v1/{rest:.*}"): _no_route,
    },
    _as_openai_error,
)
