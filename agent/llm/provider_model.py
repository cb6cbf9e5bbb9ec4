"""The layer of a model call that talks to one model on one server."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import structlog

from agent.llm.apis.base import Json, ProviderQuirks
from agent.llm.apis.chat_completions import CHAT_COMPLETIONS_API
from agent.llm.apis.quirk_detection import adjust_quirks
from agent.llm.apis.responses import RESPONSES_API
from agent.llm.base import ContextOverflowError, ModelAnswer, ModelError, ModelRequest, TemporaryFault, TextSink
from agent.llm.errors import classification
from agent.llm.errors.server_errors import (
    ErrorFrameError,
    HttpStatusError,
    ServerUnreachableError,
    UntrustedCertificateError,
)
from agent.llm.limits.circuit_breaker import CircuitBreaker
from agent.llm.limits.concurrency import PreemptedError
from agent.llm.limits.timeouts import stream_timeouts
from agent.llm.streaming.accumulator import StreamAccumulator, TokenCount
from agent.llm.upstreams.upstream import Upstream
from storage.records import ModelUsage, ProviderState

if TYPE_CHECKING:
    from agent.llm.upstreams.openai_client import OpenAiClient, ResponseStream

log = structlog.get_logger()

STALL_SECONDS = 45.0
"""How long a model may be silent in mid-answer before the call fails, unless the config sets `idle_timeout`."""
LENIENCE_SECONDS = 3600.0
"""For this long after a stall the model gets the whole `idle_timeout`, because some models do pause for minutes."""
_CHARS_PER_TOKEN = 3.5
_MAX_REQUEST_SHARE_OF_WINDOW = 0.8


class ProviderModel:
    """A `Model` that is one model on one upstream. It leaves retries after a temporary fault to `FallbackModel`.

    A call goes through these methods in order:

        answer                      checks the window, and starts again if the call is preempted
        _answer_in_slot             waits for one of the upstream's slots
        _answer_with_pictures       leaves the images out if the model can't see them
        _answer_adapting_to_quirks  rewrites the request if the server refuses its form
        _send                       makes one HTTP request within the time limits, and records its usage

    What the server's answers reveal, such as its window and its quirks, is kept for later calls.
    """

    def __init__(self, upstream: Upstream, name: str) -> None:
        settings = upstream.settings
        self.upstream = upstream
        self.label = name
        uses_responses = settings.api == "responses" or (not settings.api and settings.on_openai)
        self._api = RESPONSES_API if uses_responses else CHAT_COMPLETIONS_API
        self._quirks = ProviderQuirks(
            origin=f"{upstream.name}/{name}{self._api.path}",
            max_tokens_key="max_completion_tokens" if settings.on_openai else "max_tokens",
        )
        self._window_from_error: int | None = None
        self._begins_in_thought = False
        """True if the last answer had a thought with no opening marker. The chat template writes that marker."""
        self._refused_pictures: set[str] = set()
        self._warned_of_truncation = False
        self._lenient_until = 0.0

    @property
    def breaker(self) -> CircuitBreaker:
        return self.upstream.breakers[self.label]

    @property
    def healthy(self) -> bool:
        return self.upstream.reachable and self.upstream.key_accepted and not self.breaker.tripped

    @property
    def window(self) -> int | None:
        """The smallest context window that the config or the server has named."""
        candidates = (
            self._window_from_error,
            self.upstream.model_settings(self.label).context_tokens,
            self.upstream.local_windows.window_of(self.label),
        )
        return min(filter(None, candidates), default=None)

    async def answer(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        window = self.window
        if window and request.tokens > window:
            raise ContextOverflowError(window)  # The history was fitted to another model's window.
        try:
            while True:
                with suppress(PreemptedError):
                    return await self._answer_in_slot(request, sink)
        except ContextOverflowError as overflow:
            if overflow.window and overflow.window != self.window:
                self._window_from_error = overflow.window
            raise
        except UntrustedCertificateError as error:
            message = "The certificate of the model's server is not trusted. An operator should set SSL_CERT_FILE."
            raise ModelError(message, detail=str(error)) from None
        except ServerUnreachableError as error:
            self.upstream.check_soon()
            message = "The model's server can't be reached, or stopped answering. Try again in a moment."
            raise ModelError(message, detail=str(error), fault=TemporaryFault.DOWN) from None

    async def _answer_in_slot(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        slots = self.upstream.slots
        tracker = request.usage_tracker
        async with slots.hold(tracker.payer.person, background=tracker.background, yields=tracker.yields):
            try:
                return await self._answer_with_pictures(request, sink)
            except HttpStatusError as status_error:
                error = await self._to_model_error(status_error, request)
            except ModelError as model_error:
                error = model_error
            if error.fault is TemporaryFault.RATE_LIMITED and slots.lower_limit():
                error.fault = TemporaryFault.CROWDED
            elif error.fault is TemporaryFault.STALLED:
                self._lenient_until = time.monotonic() + LENIENCE_SECONDS
            raise error

    async def _answer_with_pictures(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        """Send the request with its images. A model that turns out not to see them is only told that they exist."""
        pictures = {key: data for key, data in request.pictures.items() if key not in self._refused_pictures}
        text_only = replace(request, pictures={})
        if not (pictures and self._may_have_vision):
            return await self._answer_adapting_to_quirks(text_only, sink)
        try:
            return await self._answer_adapting_to_quirks(replace(request, pictures=pictures), sink)
        except HttpStatusError as error:
            if not classification.may_be_about_pictures(error):
                raise
        except classification.PictureRefusedError:
            sink.clear()
        answer = await self._answer_adapting_to_quirks(text_only, sink)
        self._refused_pictures.update(pictures)
        return answer

    async def _answer_adapting_to_quirks(self, request: ModelRequest, sink: TextSink) -> ModelAnswer:
        """Send the request, and send it again in another form for as long as the server's refusals suggest one."""
        may_reason = self.upstream.model_settings(self.label).reasoning is not False
        quirks = replace(self._quirks, supports_reasoning=may_reason)
        refused: list[ProviderQuirks] = []
        while True:
            options = self._build_options(request, quirks)
            try:
                answer = await self._send(request, quirks, options, sink)
                break
            except HttpStatusError as error:
                refused.append(quirks)
                adjusted = adjust_quirks(quirks, error, options.keys() - request.parameters.extra.keys())
                if adjusted is None or adjusted in refused:
                    raise
                quirks = adjusted
        if refused:
            self._remember_quirks(quirks)
        return answer

    async def _send(self, request: ModelRequest, quirks: ProviderQuirks, options: Json, sink: TextSink) -> ModelAnswer:
        accumulator = StreamAccumulator(sink, request.tool_names, begins_in_thought=self._begins_in_thought)
        client = await self.upstream.client()
        started_at = time.monotonic()
        outcome = "failed"
        accepted = False
        try:
            async with stream_timeouts(self.upstream.settings, self._idle_timeout) as report_progress:
                body = {"model": self.label} | self._api.build_body(request, quirks) | options
                async with client.stream(self._api.path, body) as stream:
                    accepted = True
                    self.upstream.reachable = True
                    self.upstream.key_accepted = True
                    await self._check_local_window(client, request)
                    answer = await self._read_stream(stream, accumulator, report_progress)
            outcome = "done"
        except ErrorFrameError as frame_error:
            error = classification.classify_error_frame(frame_error.frame, request.tokens)
            error.detail = client.redact(error.detail)
            raise error from None
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            seconds = time.monotonic() - started_at
            usage = self._build_usage(request, accumulator, outcome, seconds, accepted=accepted)
            request.usage_tracker.records.append(usage)
        self._begins_in_thought = accumulator.text.found_unopened_thought
        self._warn_if_truncated(request, answer)
        return answer

    async def _read_stream(
        self, stream: "ResponseStream", accumulator: StreamAccumulator, report_progress: Callable[[], None]
    ) -> ModelAnswer:
        reader = self._api.reader(accumulator)

        def on_frame(frame: object) -> bool:
            size_before = accumulator.size
            reader.add(frame)
            if accumulator.size > size_before:
                report_progress()
            return not (accumulator.stream_ended or accumulator.runaway_reason)

        try:
            saw_done = await stream.read(on_frame)
        except (ValueError, RecursionError, AttributeError, TypeError, KeyError) as error:
            message = "The model's server sent something unreadable."
            raise ModelError(message, detail=repr(error), fault=TemporaryFault.DOWN) from None
        if stream.is_web_page and not (accumulator.size or accumulator.finished):
            message = "The model's server answered with a web page. An operator should check its URL."
            raise ModelError(message, fault=TemporaryFault.BAD_OUTPUT)
        if saw_done and self._api is CHAT_COMPLETIONS_API:
            accumulator.finished = True
        text, calls, cut = accumulator.result()
        state = reader.provider_state()
        # Even an empty state is stored with tool calls, because its origin says whose ids the calls have.
        replay = ProviderState(self._quirks.origin, json.dumps(state) if state else "")
        return ModelAnswer(
            model=self.label,
            text=text,
            calls=calls,
            cut=cut,
            replay=replay if state or calls else None,
            input_tokens=accumulator.token_count.input_tokens if accumulator.token_count else None,
            had_call_in_text=accumulator.text.found_tool_call,
        )

    @property
    def _may_have_vision(self) -> bool:
        vision = self.upstream.model_settings(self.label).vision
        return self.upstream.settings.vision if vision is None else vision

    @property
    def _idle_timeout(self) -> float:
        settings = self.upstream.settings
        lenient = "idle_timeout" in settings.model_fields_set or time.monotonic() < self._lenient_until
        return settings.idle_timeout if lenient else STALL_SECONDS

    def _build_options(self, request: ModelRequest, quirks: ProviderQuirks) -> Json:
        """Return the optional keys of the request's body, without those that the server has refused."""
        parameters = request.parameters
        options = self._api.build_options(request, quirks)
        options |= {"temperature": parameters.temperature, "top_p": parameters.top_p}
        if self.upstream.settings.on_openai:
            options["prompt_cache_key"] = request.usage_tracker.payer.session_id
        wanted = {key: value for key, value in options.items() if value is not None and key not in quirks.refused_keys}
        return wanted | parameters.extra

    def _remember_quirks(self, quirks: ProviderQuirks) -> None:
        """Use these quirks for later calls. Only quirks that have led to an answer are remembered."""
        if dropped := sorted(quirks.refused_keys - self._quirks.refused_keys):
            log.warning("a model refuses these parameters, so they are left out", model=self.label, keys=dropped)
        # If one session's reasoning can't be sent back, as after a change of key, that says nothing of other sessions.
        self._quirks = replace(quirks, takes_state_back=quirks.takes_state_back or self._api is RESPONSES_API)

    async def _to_model_error(self, error: HttpStatusError, request: ModelRequest) -> ModelError:
        if error.status == 401:
            self.upstream.key_accepted = False
        if classification.is_unknown_model(error):
            await self.upstream.refresh()
            if missing := self.upstream.missing_model_message(self.label):
                return ModelError(f"{missing} An operator can mend that in the config.", detail=error.message)
        return classification.classify_status_error(error, request.tokens)

    async def _check_local_window(self, client: "OpenAiClient", request: ModelRequest) -> None:
        """Raise `ContextOverflowError` if a local server has just loaded the model with too small a window.

        Such a server loads a model for a request, so the window is known only once the answer has begun.
        """
        if not self.upstream.local_windows.is_supported:
            return
        window_before = self.window
        await self.upstream.local_windows.refresh(client)
        window = self.window
        if window and window != window_before and request.tokens > window * _MAX_REQUEST_SHARE_OF_WINDOW:
            raise ContextOverflowError(window)

    def _build_usage(
        self, request: ModelRequest, accumulator: StreamAccumulator, outcome: str, seconds: float, *, accepted: bool
    ) -> ModelUsage:
        """Return the usage of one attempt, from the server's token count or else from an estimate.

        A request that the server accepted is paid for even if it never ended, unless it failed before any output.
        """
        billed = accepted and (outcome != "failed" or accumulator.size > 0)
        count = accumulator.token_count or TokenCount(
            input_tokens=request.tokens if billed else 0,
            cached_tokens=0,
            output_tokens=round(accumulator.size / _CHARS_PER_TOKEN),
            usd=None,
        )
        return ModelUsage(
            at=time.time(),
            purpose=request.purpose,
            upstream=self.upstream.name,
            model=self.label,
            outcome=outcome,
            seconds=seconds,
            input_tokens=count.input_tokens,
            cached_tokens=count.cached_tokens,
            output_tokens=count.output_tokens,
            usd=self._cost_in_usd(count),
            estimated=billed and not accumulator.token_count,
        )

    def _cost_in_usd(self, count: TokenCount) -> float | None:
        """Prices in the config come first, then the cost that the server reports, and then its listed prices."""
        prices = self.upstream.model_settings(self.label).prices
        configured = self.upstream.settings.models.get(self.label)
        has_configured_prices = bool(configured and configured.prices)
        if prices and (has_configured_prices or count.usd is None):
            return prices.cost_of(count.input_tokens, count.cached_tokens, count.output_tokens)
        return count.usd

    def _warn_if_truncated(self, request: ModelRequest, answer: ModelAnswer) -> None:
        """Warn once if the server counted far fewer tokens than were sent, since it may be dropping history."""
        counted = answer.input_tokens
        if counted and counted >= 1000 and request.tokens > 2.5 * counted and not self._warned_of_truncation:
            self._warned_of_truncation = True
            log.warning(
                "a server read far less than it was sent, so it may be dropping history; raise its window "
                "(OLLAMA_CONTEXT_LENGTH on Ollama), or set the model's context_tokens to it",
                model=self.label,
                sent_about=request.tokens,
                read=counted,
            )
