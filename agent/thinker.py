"""Asks the model for a turn's next step, with a history that fits its window."""

import asyncio
from dataclasses import dataclass, replace

from agent import situation, wording
from agent.context import fitting, sizes
from agent.context.history import latest_pictures
from agent.context.summaries import Summaries
from agent.hooks.contract import AfterModel, BeforeModel
from agent.models.contract import Answer, ModelError, Overflow
from agent.steps import Answered, Delayed, Failed, Think
from agent.tools.arguments import check
from agent.tools.running import READ_ON
from storage.blobs import Blobs
from storage.database import Database
from storage.records import Session

OVERFLOWS = 3
"""How often a request that the server finds too long is made shorter."""


@dataclass(frozen=True)
class Thinker:
    db: Database
    blobs: Blobs

    async def think(self, session: Session, step: Think) -> Answered | Delayed | Failed:
        details = await step.find_place_details(session) if step.find_place_details else situation.PlaceDetails()
        instructions = f"{step.request.instructions} {situation.describe_place(session, details)}".rstrip()
        instructions = await step.hooks.revised(BeforeModel(step.origin, instructions))
        try:
            answer = await self._answer(replace(step, request=replace(step.request, instructions=instructions)))
        except ModelError as error:
            if not (error.fault and error.is_outage):
                return Failed(str(error))
            # Messages that could not be summarised in the outage get another chance at the next try.
            step.notes.learned.pop("skipped_to", None)
            broke_off = any(each.outcome == "failed" and each.output_tokens for each in step.notes.tab.used)
            return Delayed(error.fault, str(error), error.wait, broke_off)
        await step.hooks.tell(AfterModel(step.origin, answer.text, tuple(call.name for call in answer.calls)))
        if step.request.must_answer:
            text = answer.text.strip() or wording.OUT_OF_ROUNDS
            return Answered(Answer(answer.model, text, cut=wording.NO_MORE_ROUNDS), calls=())
        offered = [tool.name for tool in step.request.tools]
        # Checking and converting large arguments can take seconds.
        return Answered(answer, [await asyncio.to_thread(check, call, step.tools, offered) for call in answer.calls])

    async def _answer(self, step: Think) -> Answer:
        window, history, most, overflows = step.window, step.history, None, 0
        while True:
            tools, fixed = sizes.of_preamble(step.request.instructions, step.request.tools, window)
            if sizes.Window(window.tokens, window.max_answer).room - fixed < sizes.LEAST_ROOM // 2:
                raise ModelError(wording.NO_ROOM.format(tokens=window.tokens))
            room = max(min(window.room - fixed, most or window.room), sizes.LEAST_ROOM)
            fit = await fitting.fitted(history, room, Summaries(self.db, step.tasks, step.hooks).summarise)
            history = fit.history
            step.notes.learn(trimmed_to=history.trimmed_to, skipped_to=history.skipped_to)
            step.notes.left_out = fit.leaves_out
            step.notes.crowded = fitting.is_crowded(fit, room)

            offered = [tool for tool in tools if not tool.reads_on or step.may_read_on or _has_cuts(fit)]
            keys = latest_pictures(fit.entries)
            request = replace(
                step.request,
                lead=fit.lead,
                history=fit.entries,
                tools=offered,
                pictures=await asyncio.to_thread(self.blobs.read_all, keys) if keys else {},
                tokens=window.count(fixed + fit.size),
            )
            try:
                answer = await step.model.answer(request, step.draft)
            except Overflow as overflow:
                if (overflows := overflows + 1) > OVERFLOWS:
                    raise
                # If its window was known already, then it is our count that is wrong.
                known = overflow.window is None or overflow.window >= window.tokens
                window = replace(window, tokens=min(window.tokens, overflow.window or window.tokens))
                most = fit.size * 3 // 5 if known or request.tokens <= window.tokens - window.for_answer else None
                continue
            if ratio := sizes.measured(fixed + fit.size, answer.input_tokens):
                step.notes.learn(bytes_per_token=round(ratio, 1))
            return answer


def _has_cuts(fit: fitting.Fit) -> bool:
    """Whether the model is told anywhere that it can read on."""
    texts = (text for entry in fit.entries for text in (entry.message.text, *(call.result for call in entry.calls)))
    long_files = (file for entry in fit.entries for file in entry.message.files if 0 < len(file.excerpt) < file.chars)
    return any(READ_ON in text for text in texts) or any(long_files)
