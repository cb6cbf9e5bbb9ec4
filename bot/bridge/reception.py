"""Gives one inbox row its effect, in the transaction that marks it handled."""

import re
import time
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import Topic
from agent.permissions import votes
from agent.permissions.deciding import Choice
from bot.bridge import addressing
from bot.bridge.addressing import Intent
from bot.bridge.visit import Services, Visit
from bot.commands import table
from channels.contract import Channel, Decision, Event, Inbound
from storage import inbox, prompts, sessions
from storage.records import Mode, Person

log = structlog.get_logger()

_ASSENT = re.compile(r"(y|yes|yep|yeah|ok|okay|sure|approved?|go ahead|do it|lgtm|👍|✅)( please)?[.!\s]*", re.I)


def for_bot_anywhere(event: Event) -> bool:
    """Whether it matters even outside the bot's threads."""
    return addressing.addressed(event, None) or table.intent(event) is not Intent.TEXT


@dataclass(frozen=True)
class Reception:
    services: Services

    def receive(self, conn: Connection, channel: Channel, arrival_id: int, event: Event, person: Person) -> None:
        if not inbox.mark_handled(conn, arrival_id):
            return
        visit = Visit(self.services, conn, channel, arrival_id, event, person, time.time())
        match event:
            case Decision():
                self._decide(visit, event)
            case Inbound():
                self._hear(visit, event)
        self.services.dispatcher.signal(conn, Topic.HANDLED, channel.account)

    def give_up(self, conn: Connection, channel: Channel, arrival_id: int, event: Event | None) -> None:
        if inbox.mark_handled(conn, arrival_id) and event and for_bot_anywhere(event):
            visit = Visit(self.services, conn, channel, arrival_id, event, Person(event.sender, ""), time.time())
            visit.say(f"⚠️ I could not handle that. Try again, or tell an operator. (Log row `{arrival_id}`.)")

    def _decide(self, visit: Visit, event: Decision) -> None:
        refusal = visit.decide(event.prompt_id, Choice(event.choice))
        # Where a whisper takes a DM, a late reaction is not worth one: the prompt shows who decided.
        if refusal and (refusal.private or visit.channel.allowance.whispers):
            visit.whisper(refusal.text)

    def _hear(self, visit: Visit, event: Inbound) -> None:
        person, binding, typed = visit.person, visit.binding, table.parse(event)
        addressed = addressing.addressed(event, binding)
        if typed and not (typed.known or addressed):
            typed = None  # It may be another bot's command.

        if not (visit.admitted or (typed and typed.command.intent.decides)):
            if addressed or typed:
                log.info("turned away someone who is not in access.users", person=event.sender)
                unsure = ", or I could not confirm that you are a full member" * person.guest
                visit.whisper(f"You don't have access to me{unsure}. An operator can name you in `access.users`.")
            visit.overhear(event.text)
        elif typed:
            typed.command.run(visit, typed.argument)
        elif hint := self._hint(visit, event, addressed=addressed):
            visit.say(hint)
        elif addressed and not (event.text or binding):
            visit.new_session()
            table.show_help(visit, "")
        elif addressed:
            visit.submit(event.text or "(no text)", Mode.PLAIN)
        else:
            visit.overhear(event.text)

        if visit.binding and visit.binding.sole not in (None, event.sender) and not (event.from_bot or event.slash):
            sessions.bind(visit.conn, visit.thread, replace(visit.binding, sole=None))

    def _hint(self, visit: Visit, event: Inbound, *, addressed: bool) -> str | None:
        """A plain "yes" could be meant for anything, so it approves nothing."""
        if event.from_bot or not visit.binding or not _ASSENT.fullmatch(event.text):
            return None
        for prompt in prompts.open_in(visit.conn, visit.binding.session_id):
            if addressed or votes.may_approve(self.services.directory, prompt, visit.person):
                return f"A plain yes approves nothing. To run `{prompt.tool}`, send `!approve {prompt.id}`."
        return None
