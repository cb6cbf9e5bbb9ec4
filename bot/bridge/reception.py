"""Gives one inbox row its effect, in the transaction that marks it handled."""

import time
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import WakeupTopic
from agent.permissions.approvals.decisions import DecisionChoice
from agent.sessions.steering import MAX_CONTEXT_MESSAGES
from agent.util.formatting import escape_markdown
from bot.bridge import amending, answering, limits, petitions, requests, watching
from bot.bridge.preparing import Prepared, for_bot_anywhere
from bot.bridge.visit import Services, Visit
from bot.commands import table
from bot.commands.table import Invocation
from bot.runtime.display_names import unknown_person
from channels.base import Channel, ChannelEvent, Decision, Inbound, MessageDeletion, Rating, UndecryptableMessage
from channels.web import GatewayMessage
from storage.queries import audit, feedback, inbox, inputs, outbox, sessions
from storage.records import ANYONE, AuditEvent, InputMode

log = structlog.get_logger()

_MOVED_ON = "The thread has moved on since, so please send it again if it still stands."
_CAME_EARLIER = (
    "[An outage delayed this message: it was written before its author's latest one above. "
    "If a later message withdrew or changed it, go by the later message.]"
)
_TOO_OLD = "It is too old for me to act on now, so please send it again if it still stands."


@dataclass(frozen=True)
class Reception:
    services: Services

    def receive(
        self, conn: Connection, channel: Channel, arrival_id: int, event: ChannelEvent, prepared: Prepared
    ) -> bool:
        """True if the event is a message that now waits for a turn."""
        if not inbox.mark_handled(conn, arrival_id):
            return False
        if prepared.person.automatic and isinstance(event, Inbound):
            event = replace(event, from_bot=True)  # On Matrix, a listed bot can look like a person.
        visit = Visit(self.services, conn, channel, arrival_id, event, prepared, time.time())
        for link in prepared.composed.followed if prepared.composed else ():
            audit.add(conn, AuditEvent(visit.now, "link read", visit.person, channel.account, event.place, detail=link))
        match event:
            case Decision():
                self._decide(visit, event)
            case MessageDeletion():
                amending.delete(visit, event)
            case UndecryptableMessage():
                self._give_up_on_key(visit, event)
            case Rating():
                _rate(visit, event)
            case GatewayMessage():
                petitions.take(visit, event, self._refusal(visit, None))
            case Inbound() if prepared.watched:
                watching.take(visit)
            case Inbound() if prepared.composed:
                self._hear(visit, replace(event, text=visit.said.text))
            case Inbound() if event.revision:
                amending.remove_edited_words(visit, event, None)
        if visit.taken and visit.binding and inputs.has_gap(conn, visit.binding.session_id):
            visit.say(f"⚠️ Of the messages here since my last answer, I read only the latest {MAX_CONTEXT_MESSAGES}.")
        self.services.dispatcher.signal(conn, WakeupTopic.HANDLED, channel.account)
        return visit.taken

    def give_up(self, conn: Connection, channel: Channel, arrival_id: int, event: ChannelEvent | None) -> None:
        if inbox.mark_handled(conn, arrival_id) and event and for_bot_anywhere(event, table.intent(event)):
            visit = Visit(
                self.services, conn, channel, arrival_id, event, Prepared(unknown_person(event.sender)), time.time()
            )
            visit.say(f"⚠️ I could not handle that. Try again, or tell an operator. (Log row `{arrival_id}`.)")

    def _decide(self, visit: Visit, event: Decision) -> None:
        refusal = visit.decide(event.prompt_id, DecisionChoice(event.choice), event.text)
        # Where a whisper takes a DM, a late reaction is not worth one: the prompt shows who decided.
        if refusal and (refusal.private or visit.channel.allowance.whispers):
            visit.whisper(refusal.text)

    def _give_up_on_key(self, visit: Visit, event: UndecryptableMessage) -> None:
        """Elsewhere there is no telling whether it is for the bot, so it goes on waiting for its key."""
        if visit.admitted and (event.direct or (visit.binding and visit.binding.sole == event.sender)):
            amending.bar(visit)
            visit.say("⚠️ I can't decrypt your message, because its key has not reached me. Please send it again.")

    def _hear(self, visit: Visit, event: Inbound) -> None:
        typed = table.parse(event)
        if typed and not (typed.known or visit.addressed or (typed.near and visit.binding)):
            typed = None  # It may be another bot's command.
        if amending.absorb(visit, event, typed):
            return

        if not typed and watching.adds_to_silent_thread(visit, event):
            watching.take(visit)
        elif visit.addressed or typed:
            self._attend(visit, event, typed)
        elif not (answering.take(visit, event) or event.revision):
            requests.overhear(visit)

        wrote = not (event.from_bot or event.slash or event.button)
        if wrote and visit.binding and visit.binding.sole not in (None, event.sender):
            first = visit.binding.sole == ANYONE and not event.people
            sessions.bind(visit.conn, visit.thread, replace(visit.binding, sole=event.sender if first else None))

    def _attend(self, visit: Visit, event: Inbound, typed: Invocation | None) -> None:
        """A message that is meant for the bot."""
        ends_loop = typed and (typed.command.intent.urgent or typed.command.name == "mute")
        if not ends_loop and limits.count_comeback(visit):
            requests.overhear(visit)
        elif not typed and answering.take(visit, event):
            return
        elif refusal := self._refusal(visit, typed):
            visit.whisper(refusal)
            if not typed and not visit.admitted:
                requests.overhear(visit)
        elif event.overtaken:
            why = _TOO_OLD if event.too_old else _MOVED_ON
            visit.say(f"I missed an earlier message from {escape_markdown(visit.person.name)} in an outage. {why}")
            if not typed:
                requests.overhear(visit)
        elif typed:
            typed.command.run(visit, typed.argument)
            if typed.known:
                amending.note_effect(visit, typed.command.name)
        elif _is_bare(visit, event):
            visit.new_session()
            table.show_help(visit, "")
        elif event.late:
            requests.submit(visit, f"{_CAME_EARLIER}\n{event.text}", InputMode.QUEUE)
        else:
            requests.submit(visit, event.text, InputMode.PLAIN)

    def _refusal(self, visit: Visit, typed: Invocation | None) -> str | None:
        if self.services.directory.is_blocked(visit.person):
            log.info("turned away someone whom access.blocked covers", person=visit.person.id)
            unsure = (
                "" if self.services.directory.groups.is_complete else " I can't read the user groups at the moment."
            )
            return f"You don't have access to me.{unsure}"
        if not (visit.admitted or (typed and typed.command.intent.decides)):
            log.info("turned away someone who is not in access.users", person=visit.person.id)
            sure = self.services.directory.groups.is_complete and not visit.person.guest
            unsure = "" if sure else ", or I could not confirm that you are among those who do"
            return f"You don't have access to me{unsure}. An operator can name you in `access.users`."
        if typed and typed.command.intent.urgent:
            return None
        if not visit.prepared.places:
            return "I can't look up this channel's name, which my rules go by. An operator will find why in the log."
        if not self.services.directory.allows_place(visit.prepared.places):
            return "I am not allowed to work here. An operator can add this place to `access.places`."
        return None


def _rate(visit: Visit, event: Rating) -> None:
    where = (visit.conn, visit.thread.account, event.place)
    if visit.admitted and (turn_id := outbox.turn_of_message(*where, event.target)):
        key = visit.services.directory.person_key(visit.person)
        feedback.put(*where, event.message, feedback.Feedback(turn_id, visit.person, key, event.value, event.at))


def _is_bare(visit: Visit, event: Inbound) -> bool:
    """A mention with nothing to go on."""
    earlier = visit.prepared.composed and visit.prepared.composed.earlier
    return not (event.text or event.files or event.quoted or earlier or visit.binding)
