"""The model call of a turn: builds the request inside a commit, and then sends it with a history that fits."""

import asyncio
from dataclasses import replace

from agent import accounting, situation, wording
from agent.context import fitting, history, sizes
from agent.context.summaries import Summaries
from agent.hooks.contract import AfterModel, BeforeModel
from agent.journal import Journal
from agent.models.contract import Answer, ModelError, Overflow, Request
from agent.profile import Agent
from agent.situation import ConversationZone, PlaceDetails
from agent.steps import ModelAnswered, ModelStep, ModelUnavailable, StepFailed, StepRecord, TurnContext
from agent.tools.arguments import check
from agent.tools.contract import ToolRole
from agent.tools.finding import listed
from agent.tools.missing import note_for_model
from agent.tools.running import READ_ON
from agent.tools.toolbox import Catalog
from agent.turn import Setup
from storage.blobs import Blobs
from storage.database import Database
from storage.records import combined

MAX_OVERFLOWS = 3
"""How many times a request is shortened and sent again after the server has found it too long."""


def build_model_step(tx: Journal, services: Setup, agent: Agent, catalog: Catalog, record: StepRecord) -> ModelStep:
    """Read everything that the next model call needs from the database: history, instructions and tools."""
    tx.note_missing_tools(catalog)
    roster = services.roster
    session = tx.current_session()
    turn = tx.turn

    past = history.load(tx.conn, session, roster.visibility.for_people(tx.conn, turn.authors))
    record.origin = combined(past.origin, roster.projects.origin_of_instructions(tx.conn, session, turn.authors))
    tools = listed(services.gate.offered_tools(tx, catalog), past.entries, agent.settings.max_listed_tools)
    zone = ConversationZone.of(past, roster.zone)
    instructions = wording.paragraphs(
        roster.instructions(tx.conn, agent, session, turn.authors, turn.started_at),
        wording.UNINVITED if turn.uninvited else "",
        note_for_model(catalog),
        zone.describe_date(tx.outlet.now),
    )
    request = Request(
        instructions=instructions,
        history=(),
        tools=tools,
        tab=record.usage,
        purpose=accounting.usage_purpose(session, turn),
        parameters=agent.settings.parameters,
        must_answer=turn.rounds >= agent.settings.max_rounds or tx.is_looping,
        can_wait=True,
        has_waited=turn.outage is not None,
    )
    return ModelStep(
        model=agent.model,
        utility_model=roster.tasks(agent, record.usage),
        request=request,
        history=zone.note_other_zones(past),
        window=agent.window(session.bytes_per_token),
        tools=catalog.tools,
        always_offer_read_more=any(
            tool.role is ToolRole.READ_MORE and agent.toolbox.is_on(tool.name, agent.choices.tools) for tool in tools
        ),
    )


async def call_model(
    db: Database, blobs: Blobs, context: TurnContext, step: ModelStep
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
        broke_off = any(used.outcome == "failed" and used.output_tokens for used in context.record.usage.used)
        return ModelUnavailable(error.fault, str(error), error.wait, broke_off)

    called = tuple(call.name for call in answer.calls)
    await context.services.roster.hooks.tell(AfterModel(context.hook_origin, answer.text, called))
    if request.must_answer:
        text = answer.text.strip() or wording.OUT_OF_ROUNDS
        return ModelAnswered(Answer(answer.model, text, cut=wording.NO_MORE_ROUNDS), calls=())
    offered = [tool.name for tool in request.tools]
    # Validating and converting large arguments can take seconds, so it is done on another thread.
    return ModelAnswered(answer, [await asyncio.to_thread(check, call, step.tools, offered) for call in answer.calls])


async def _final_instructions(context: TurnContext, instructions: str) -> str:
    """Add the description of the place, which needs a call to the platform, and let the hooks revise the result."""
    find_details = context.services.find_place_details
    details = await find_details(context.session) if find_details else PlaceDetails()
    instructions = f"{instructions} {situation.describe_place(context.session, details)}".rstrip()
    return await context.services.roster.hooks.revised(BeforeModel(context.hook_origin, instructions))


async def _fit_and_send(db: Database, blobs: Blobs, context: TurnContext, step: ModelStep) -> Answer:
    """Fit the history into the window, and send the request. If the server finds it too long, shrink it and retry."""
    record = context.record
    summariser = Summaries(db, step.utility_model, context.services.roster.hooks)
    window = step.window
    past = step.history
    max_history_bytes = None
    overflows = 0
    while True:
        tools, fixed_bytes = sizes.of_preamble(step.request.instructions, step.request.tools, window)
        if sizes.Window(window.tokens, window.max_answer).room - fixed_bytes < sizes.LEAST_ROOM // 2:
            raise ModelError(wording.NO_ROOM.format(tokens=window.tokens))
        room = max(min(window.room - fixed_bytes, max_history_bytes or window.room), sizes.LEAST_ROOM)
        fit = await fitting.fitted(past, room, summariser.summarise)
        past = fit.history
        record.update_session(trimmed_to=past.trimmed_to, skipped_to=past.skipped_to)
        record.omitted_messages = fit.leaves_out
        record.history_is_crowded = fitting.is_crowded(fit, room)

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
            tokens=window.count(fixed_bytes + fit.size),
        )
        try:
            answer = await step.model.answer(request, context.draft)
        except Overflow as overflow:
            overflows += 1
            if overflows > MAX_OVERFLOWS:
                raise
            # If the server names no smaller window, or the request should have fitted even that, our estimate is wrong.
            names_smaller_window = overflow.window is not None and overflow.window < window.tokens
            window = replace(window, tokens=min(window.tokens, overflow.window or window.tokens))
            estimate_is_wrong = not names_smaller_window or request.tokens <= window.tokens - window.for_answer
            max_history_bytes = fit.size * 3 // 5 if estimate_is_wrong else None
            continue
        if ratio := sizes.measured(fixed_bytes + fit.size, answer.input_tokens):
            record.update_session(bytes_per_token=round(ratio, 1))
        return answer


def _has_truncated_text(fit: fitting.Fit) -> bool:
    """Whether the history tells the model anywhere that `read_attachment` gives the rest of a text."""
    texts = (text for entry in fit.entries for text in (entry.message.text, *(call.result for call in entry.calls)))
    long_files = (file for entry in fit.entries for file in entry.message.files if 0 < len(file.excerpt) < file.chars)
    return any(READ_ON in text for text in texts) or any(long_files)
