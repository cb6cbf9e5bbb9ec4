"""The model call of a turn: builds the request inside a commit, and then sends it with a history that fits."""

import asyncio
from dataclasses import replace

from agent.builtin_tools.tool_search import tools_to_list
from agent.context import history, sizes, time_and_place, window_fit
from agent.context.summariser import HistorySummariser
from agent.context.time_and_place import ConversationZone, PlaceDetails
from agent.hooks.base import AfterModel, BeforeModel
from agent.llm.base import ContextOverflowError, ModelAnswer, ModelError, ModelRequest
from agent.profiles.registry import Agent
from agent.tools.arguments import check_call
from agent.tools.base import ToolRole
from agent.tools.missing_tools import note_for_model
from agent.tools.toolbox import ToolCatalog
from agent.turn import accounting
from agent.turn.services import TurnServices
from agent.turn.steps import ModelAnswered, ModelStep, ModelUnavailable, StepFailed, StepRecord, TurnContext
from agent.turn.transaction import TurnTransaction
from agent.util import model_texts, reply_texts
from agent.util.formatting import paragraphs
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.records import combine_origins

MAX_OVERFLOWS = 3
"""How many times a request is shortened and sent again after the server has found it too long."""


def build_model_step(
    tx: TurnTransaction, services: TurnServices, agent: Agent, catalog: ToolCatalog, record: StepRecord
) -> ModelStep:
    """Read everything that the next model call needs from the database: history, instructions and tools."""
    tx.note_missing_tools(catalog)
    agent_registry = services.agent_registry
    session = tx.current_session()
    turn = tx.turn

    past = history.load(tx.conn, session, agent_registry.visibility.for_people(tx.conn, turn.authors))
    record.origin = combine_origins(
        past.origin, agent_registry.projects.origin_of_instructions(tx.conn, session, turn.authors)
    )
    tools = tools_to_list(services.gate.offered_tools(tx, catalog), past.entries, agent.settings.max_listed_tools)
    zone = ConversationZone.of(past, agent_registry.zone)
    instructions = paragraphs(
        services.system_prompt.build(tx.conn, agent, session, turn.authors, turn.started_at),
        model_texts.UNINVITED if turn.uninvited else "",
        note_for_model(catalog),
        zone.describe_date(tx.writer.now),
    )
    request = ModelRequest(
        instructions=instructions,
        history=(),
        tools=tools,
        usage_tracker=record.usage,
        purpose=accounting.usage_purpose(session, turn),
        parameters=agent.settings.parameters,
        must_answer=turn.rounds >= agent.settings.max_rounds or tx.is_looping,
        can_wait=True,
        has_waited=turn.outage is not None,
    )
    return ModelStep(
        model=agent.model,
        utility_model=agent_registry.utility_model(agent, record.usage),
        request=request,
        history=zone.note_other_zones(past),
        window=agent.window(session.bytes_per_token),
        tools=catalog.tools,
        always_offer_read_more=any(
            tool.role is ToolRole.READ_MORE and agent.toolbox.is_on(tool.name, agent.choices.tools) for tool in tools
        ),
    )


async def call_model(
    db: Database, blobs: BlobStore, context: TurnContext, step: ModelStep
) -> ModelAnswered | ModelUnavailable | StepFailed:
    """Call the model, with the `BeforeModel` and `AfterModel` hooks around it, and validate the calls that it makes."""
    request = replace(step.request, instructions=await _final_instructions(context, step.request.instructions))
    try:
        answer = await _fit_and_send(db, blobs, context, replace(step, request=request))
    except ModelError as error:
        if not (error.fault and error.is_outage):
            return StepFailed(str(error))
        # Messages that were skipped because the outage prevented their summary get another chance at the next try.
        context.record.session_updates.pop("skipped_to", None)
        broke_off = any(used.outcome == "failed" and used.output_tokens for used in context.record.usage.records)
        return ModelUnavailable(error.fault, str(error), error.wait, broke_off)

    called = tuple(call.name for call in answer.calls)
    await context.services.hooks.notify(AfterModel(context.hook_origin, answer.text, called))
    if request.must_answer:
        text = answer.text.strip() or reply_texts.OUT_OF_ROUNDS
        return ModelAnswered(ModelAnswer(answer.model, text, cut=reply_texts.NO_MORE_ROUNDS), calls=())
    offered = [tool.name for tool in request.tools]
    # Validating and converting large arguments can take seconds, so it is done on another thread.
    return ModelAnswered(
        answer, [await asyncio.to_thread(check_call, call, step.tools, offered) for call in answer.calls]
    )


async def _final_instructions(context: TurnContext, instructions: str) -> str:
    """Add the description of the place, which needs a call to the platform, and let the hooks revise the result."""
    find_details = context.services.find_place_details
    details = await find_details(context.session) if find_details else PlaceDetails()
    instructions = f"{instructions} {time_and_place.describe_place(context.session, details)}".rstrip()
    return await context.services.hooks.revise_text(BeforeModel(context.hook_origin, instructions))


async def _fit_and_send(db: Database, blobs: BlobStore, context: TurnContext, step: ModelStep) -> ModelAnswer:
    """Fit the history into the window, and send the request. If the server finds it too long, shrink it and retry."""
    record = context.record
    summariser = HistorySummariser(db, step.utility_model, context.services.hooks)
    window = step.window
    past = step.history
    max_history_bytes = None
    overflows = 0
    while True:
        tools, fixed_bytes = sizes.fit_tools(step.request.instructions, step.request.tools, window)
        bytes_at_default_ratio = sizes.ContextWindow(window.tokens, window.max_answer).request_bytes
        if bytes_at_default_ratio - fixed_bytes < sizes.MIN_HISTORY_BYTES // 2:
            raise ModelError(reply_texts.NO_ROOM.format(tokens=window.tokens))
        room = window.request_bytes - fixed_bytes
        if max_history_bytes:
            room = min(room, max_history_bytes)
        room = max(room, sizes.MIN_HISTORY_BYTES)
        fit = await window_fit.fit_history(past, room, summariser.summarise)
        past = fit.history
        record.update_session(trimmed_to=past.trimmed_to, skipped_to=past.skipped_to)
        record.omitted_messages = fit.omits_messages
        record.history_is_crowded = window_fit.is_crowded(fit, room)

        offered = [
            tool
            for tool in tools
            if tool.role is not ToolRole.READ_MORE or step.always_offer_read_more or _has_truncated_text(fit)
        ]
        picture_keys = history.latest_pictures(fit.entries)
        request = replace(
            step.request,
            lead=fit.lead,
            history=fit.entries,
            tools=offered,
            pictures=await asyncio.to_thread(blobs.read_all, picture_keys) if picture_keys else {},
            tokens=window.to_tokens(fixed_bytes + fit.size),
        )
        try:
            answer = await step.model.answer(request, context.draft)
        except ContextOverflowError as overflow:
            overflows += 1
            if overflows > MAX_OVERFLOWS:
                raise
            # If the server names no smaller window, or the request should have fitted even that, our estimate is wrong.
            names_smaller_window = overflow.window is not None and overflow.window < window.tokens
            window = replace(window, tokens=min(window.tokens, overflow.window or window.tokens))
            estimate_is_wrong = not names_smaller_window or request.tokens <= window.tokens - window.answer_tokens
            max_history_bytes = fit.size * 3 // 5 if estimate_is_wrong else None
            continue
        if ratio := sizes.measure_bytes_per_token(fixed_bytes + fit.size, answer.input_tokens):
            record.update_session(bytes_per_token=round(ratio, 1))
        return answer


def _has_truncated_text(fit: window_fit.FittedHistory) -> bool:
    """Whether the history tells the model anywhere that `read_attachment` gives the rest of a text."""
    cut_results = (call for entry in fit.entries for call in entry.calls if call.facts.truncated)
    long_files = (file for entry in fit.entries for file in entry.message.files if 0 < len(file.excerpt) < file.chars)
    return any(entry.truncated for entry in fit.entries) or any(cut_results) or any(long_files)
