"""Gives effect to what another protocol's client has sent: a request to one agent, or the answer to a question."""

from dataclasses import replace

from bot.bridge import amending, answering, requests
from bot.bridge.visit import Visit
from channels.web import GatewayMessage
from storage.queries import prompts, sessions
from storage.records import InputMode, PromptState, SessionOverrides

REFUSED = "refused"


def take(visit: Visit, event: GatewayMessage, refusal: str | None) -> None:
    """`refusal` is why its sender may not ask here, if so."""
    if event.agent not in visit.services.agent_registry.place_profile(visit.prepared.places).agents:
        refusal = refusal or "That agent is no longer one that you can choose here."
    event = replace(event, text=visit.said.text.strip())
    if refusal:
        visit.whisper(refusal)
    elif event.answers:
        _answer(visit, event)
    else:
        requests.submit(visit, event.text, InputMode.QUEUE)
    if visit.binding and not event.answers:
        sessions.change(visit.conn, visit.binding.session_id, choices=SessionOverrides(event.agent))
    if not visit.taken:
        amending.note_effect(visit, REFUSED)


def _answer(visit: Visit, event: GatewayMessage) -> None:
    question = prompts.get(visit.conn, event.answers)
    if question and answering.answer(visit, event, question):
        return
    # Read again, now that the session is locked.
    if not ((question := prompts.get(visit.conn, event.answers)) and question.state is PromptState.OPEN):
        visit.whisper("That question is closed.")
    elif question.live:
        visit.whisper("That question takes a person, and the operator's token decides no prompt.")
    else:
        # The operator's token answers nothing, but its words take its own turn's question back, as any steer does.
        requests.submit(visit, event.text, InputMode.PLAIN)
