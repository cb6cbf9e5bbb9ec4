"""One model on its server: a call with its slot, its time limits and its usage, and what the server has taught us."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import structlog

from agent.models import refusals
from agent.models.breaker import Breaker
from agent.models.chat import CHAT
from agent.models.complaints import ErrorFrame, StatusError, Unreachable, Untrusted
from agent.models.contract import Answer, Deltas, Fault, ModelError, Overflow, Request
from agent.models.deadlines import deadlines
from agent.models.gathering import Count, Gathering
from agent.models.responses import RESPONSES
from agent.models.slots import Displaced
from agent.models.upstream import Upstream
from agent.models.wire import Json, Manner
from storage.records import Replay, Usage

if TYPE_CHECKING:
    from agent.models.client import Client, Stream

log = structlog.get_logger()

_CHARS_PER_TOKEN = 3.5
_SHARE_FOR_REQUEST = 0.8
STALL_SECONDS = 45.0
"""A silence in mid-answer after which the call is made again, unless the config sets `idle_timeout`."""
PATIENT_SECONDS = 3600.0
"""For this long after a stall, the model gets the whole `idle_timeout`, because some models do pause for minutes."""


class ServedModel:
    def __init__(self, upstream: Upstream, name: str) -> None:
        settings = upstream.settings
        self.upstream = upstream
        self.label = name
        self._api = RESPONSES if settings.api == "responses" or (not settings.api and settings.on_openai) else CHAT
        key = "max_completion_tokens" if settings.on_openai else "max_tokens"
        self._manner = Manner(f"{upstream.name}/{name}{self._api.path}", max_tokens_key=key)
        self._window: int | None = None
        self._begins_in_thought = False
        self._refused_pictures: set[str] = set()
        self._warned_of_dropping = False
        self._patient_until = 0.0

    @property
    def breaker(self) -> Breaker:
        return self.upstream.breakers[self.label]

    @property
    def healthy(self) -> bool:
        return self.upstream.reachable and self.upstream.key_taken and not self.breaker.tripped

    @property
    def window(self) -> int | None:
        upstream = self.upstream
        known = (self._window, upstream.about(self.label).context_tokens, upstream.local_windows.of(self.label))
        return min(filter(None, known), default=None)

    async def answer(self, request: Request, deltas: Deltas) -> Answer:
        if (window := self.window) and request.tokens > window:
            raise Overflow(window)  # It was measured for another model.
        try:
            while True:
                with suppress(Displaced):
                    return await self._in_a_slot(request, deltas)
        except Overflow as overflow:
            if overflow.window and overflow.window != self.window:
                self._window = overflow.window
            raise
        except Untrusted as error:
            message = "The certificate of the model's server is not trusted. An operator should set SSL_CERT_FILE."
            raise ModelError(message, detail=str(error)) from None
        except Unreachable as error:
            self.upstream.check_soon()
            message = "The model's server can't be reached, or stopped answering. Try again in a moment."
            raise ModelError(message, detail=str(error), fault=Fault.DOWN) from None

    async def _in_a_slot(self, request: Request, deltas: Deltas) -> Answer:
        slots, tab = self.upstream.slots, request.tab
        async with slots.hold(tab.payer.person, background=tab.background, yields=tab.yields):
            try:
                return await self._with_pictures_if_taken(request, deltas)
            except StatusError as refused:
                error = await self._explained(refused, request)
            except ModelError as failed:
                error = failed
            if error.fault is Fault.RATE_LIMITED and slots.lower():
                error.fault = Fault.CROWDED
            elif error.fault is Fault.STALLED:
                self._patient_until = time.monotonic() + PATIENT_SECONDS
            raise error

    @property
    def _idle_timeout(self) -> float:
        settings = self.upstream.settings
        patient = "idle_timeout" in settings.model_fields_set or time.monotonic() < self._patient_until
        return settings.idle_timeout if patient else STALL_SECONDS

    async def _explained(self, error: StatusError, request: Request) -> ModelError:
        if error.status == 401:
            self.upstream.key_taken = False
        if refusals.lacks_model(error):
            await self.upstream.refresh()
            if lacks := self.upstream.lacks(self.label):
                return ModelError(f"{lacks} An operator can mend that in the config.", detail=error.message)
        return refusals.refusal(error, request.tokens)

    async def _with_pictures_if_taken(self, request: Request, deltas: Deltas) -> Answer:
        """A model that turns out not to see is only told of the images."""
        pictures = {key: data for key, data in request.pictures.items() if key not in self._refused_pictures}
        sees = self.upstream.about(self.label).vision if pictures else False
        if not (self.upstream.settings.vision if sees is None else sees):
            return await self._as_the_server_likes(replace(request, pictures={}), deltas)
        try:
            return await self._as_the_server_likes(replace(request, pictures=pictures), deltas)
        except StatusError as error:
            if not refusals.may_be_about_pictures(error):
                raise
        except refusals.PictureRefused:
            deltas.clear()
        answer = await self._as_the_server_likes(replace(request, pictures={}), deltas)
        self._refused_pictures.update(pictures)
        return answer

    async def _as_the_server_likes(self, request: Request, deltas: Deltas) -> Answer:
        """A change of manner is remembered only once it has worked."""
        tried = [replace(self._manner, reasons=self.upstream.about(self.label).reasoning is not False)]
        while True:
            options = self._options(request, tried[-1])
            try:
                answer = await self._call(request, tried[-1], options, deltas)
                break
            except StatusError as error:
                manner = refusals.mended(tried[-1], error, options.keys() - request.parameters.extra.keys())
                if manner is None or manner in tried:
                    raise
                tried.append(manner)
        if len(tried) > 1:
            if dropped := sorted(tried[-1].unwanted - self._manner.unwanted):
                log.warning("a model refuses these parameters, so they are left out", model=self.label, keys=dropped)
            # Reasoning that one session can't replay, as after a change of key, says nothing of the others.
            self._manner = replace(tried[-1], replays=tried[-1].replays or self._api is RESPONSES)
        return answer

    def _options(self, request: Request, manner: Manner) -> Json:
        given = request.parameters
        options = self._api.options(request, manner) | {"temperature": given.temperature, "top_p": given.top_p}
        if self.upstream.settings.on_openai:
            options["prompt_cache_key"] = request.tab.payer.session_id
        return {k: v for k, v in options.items() if v is not None and k not in manner.unwanted} | given.extra

    async def _call(self, request: Request, manner: Manner, options: Json, deltas: Deltas) -> Answer:
        gathering = Gathering(deltas, request.tool_names, begins_in_thought=self._begins_in_thought)
        client = await self.upstream.client()
        began, outcome, taken = time.monotonic(), "failed", False
        try:
            async with deadlines(self.upstream.settings, self._idle_timeout) as progress:
                body = {"model": self.label} | self._api.body(request, manner) | options
                async with client.stream(self._api.path, body) as stream:
                    taken = self.upstream.reachable = self.upstream.key_taken = True
                    await self._check_local_window(client, request)
                    answer = await self._read(stream, gathering, progress)
            outcome = "done"
        except ErrorFrame as reported:
            error = refusals.error_frame(reported.frame, request.tokens)
            error.detail = client.redact(error.detail)
            raise error from None
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            request.tab.used.append(self._usage(request, gathering, outcome, time.monotonic() - began, taken=taken))
        self._begins_in_thought = gathering.text.met_stray_closing
        self._check_count(request, answer)
        return answer

    async def _check_local_window(self, client: "Client", request: Request) -> None:
        """A local server loads a model for a request, so the window is known only once the answer has begun."""
        if self.upstream.local_windows.found:
            before = self.window
            await self.upstream.local_windows.read(client)
            if (window := self.window) and window != before and request.tokens > window * _SHARE_FOR_REQUEST:
                raise Overflow(window)

    async def _read(self, stream: "Stream", gathering: Gathering, progress: Callable[[], None]) -> Answer:
        reader = self._api.reader(gathering)

        def take(frame: object) -> bool:
            before = gathering.size
            reader.add(frame)
            if gathering.size > before:
                progress()
            return not (gathering.over or gathering.runaway)

        try:
            saw_done = await stream.read(take)
        except (ValueError, RecursionError, AttributeError, TypeError, KeyError) as error:
            raise ModelError(
                "The model's server sent something unreadable.", detail=repr(error), fault=Fault.DOWN
            ) from None
        if stream.is_web_page and not (gathering.size or gathering.finished):
            message = "The model's server answered with a web page. An operator should check its URL."
            raise ModelError(message, fault=Fault.BAD_OUTPUT)
        gathering.finished |= saw_done and self._api is CHAT
        text, calls, cut = gathering.result()
        data = reader.replay()
        replay = Replay(self._manner.origin, json.dumps(data) if data else "") if data or calls else None
        tokens = gathering.count.input_tokens if gathering.count else None
        return Answer(self.label, text, calls, cut, replay, tokens, had_call_in_text=gathering.text.met_call)

    def _usage(self, request: Request, gathering: Gathering, outcome: str, seconds: float, *, taken: bool) -> Usage:
        """A request that the server took is paid for even if its end never came, unless it failed before a word."""
        taken = taken and (outcome != "failed" or gathering.size > 0)
        guess = Count(request.tokens if taken else 0, 0, round(gathering.size / _CHARS_PER_TOKEN), None)
        count, prices = gathering.count or guess, self.upstream.about(self.label).prices
        tokens = (count.input_tokens, count.cached_tokens, count.output_tokens)
        written = self.label in self.upstream.settings.models and self.upstream.settings.models[self.label].prices
        usd = prices.of(*tokens) if prices and (written or count.usd is None) else count.usd
        estimated = taken and not gathering.count
        where = (request.purpose, self.upstream.name, self.label)
        return Usage(time.time(), *where, outcome, seconds, *tokens, usd=usd, estimated=estimated)

    def _check_count(self, request: Request, answer: Answer) -> None:
        counted = answer.input_tokens
        if counted and counted >= 1000 and request.tokens > 2.5 * counted and not self._warned_of_dropping:
            self._warned_of_dropping = True
            log.warning(
                "a server read far less than it was sent, so it may be dropping history; raise its window "
                "(OLLAMA_CONTEXT_LENGTH on Ollama), or set the model's context_tokens to it",
                model=self.label,
                sent_about=request.tokens,
                read=counted,
            )
