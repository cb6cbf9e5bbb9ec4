"""Applies one event, in the transaction that marks its inbox row as handled."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.permissions.directory import UserDirectory
from agent.profiles.registry import AgentRegistry
from agent.sessions.steering import MAX_CONTEXT_MESSAGES
from agent.util.formatting import escape_markdown
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.inbound import routing
from bot.inbound.actions import edits, gateway_messages, limits, watched_places
from bot.inbound.actions.edits import MessageEditService
from bot.inbound.actions.prompt_replies import PromptReplyService, explain_approval
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.ordering import EventNotReadyError
from bot.inbound.parsing import ParsedEvent
from bot.runtime.command_registry import CommandRegistry, EventIntent, ParsedCommand
from bot.runtime.display_names import unknown_person
from bot.runtime.message_context import CommandPrepareContext, EventDetails, MessageContext
from channels.base import Channel, Decision, Inbound, MessageDeletion, Rating, UndecryptableMessage
from channels.web import GatewayMessage
from storage.engine.database import Database
from storage.queries import audit, feedback, inbox, inputs, outbox
from storage.records import ANYONE, AuditEvent, InputMode

log = structlog.get_logger()

_THREAD_MOVED_ON = "The thread has moved on since, so please send it again if it still stands."
_TOO_OLD = "It is too old for me to act on now, so please send it again if it still stands."
_LATE_MESSAGE_NOTE = (
    "[An outage delayed this message: it was written before its author's latest one above. "
    "If a later message withdrew or changed it, go by the later message.]"
)


@dataclass(frozen=True)
class CommandPreparation:
    """Shows that a command's `prepare` step has run, and holds what the step returned."""

    result: object


@dataclass(frozen=True, kw_only=True)
class InboxEventHandler:
    """Applies an inbox event by passing it to the right action or command."""

    dispatcher: Dispatcher
    directory: UserDirectory
    agent_registry: AgentRegistry
    places: Mapping[str, PlaceSettings]
    commands: CommandRegistry
    requests: ChatRequestService
    prompts: PromptReplyService
    edits: MessageEditService

    def handle(
        self,
        conn: Connection,
        channel: Channel,
        parsed: ParsedEvent,
        details: EventDetails,
        preparation: CommandPreparation | None,
    ) -> bool:
        """Apply the event, unless it is handled already. Return True if it is a message that now waits for a turn."""
        if not inbox.mark_handled(conn, parsed.inbox_id):
            return False
        ctx = self._context(conn, channel, parsed, details)
        for link in details.content.links_read if details.content else ():
            audit.add(conn, AuditEvent(ctx.now, "link read", ctx.person, channel.account, ctx.event.place, detail=link))

        match event := parsed.event:
            case Decision():
                self.prompts.handle_click(ctx, event)
            case MessageDeletion():
                self.edits.handle_deletion(ctx, event)
            case UndecryptableMessage():
                _report_undecryptable(ctx, event)
            case Rating():
                _store_rating(ctx, event)
            case GatewayMessage():
                self._handle_gateway_message(ctx, event)
            case Inbound() if details.is_watched:
                watched_places.submit(ctx, self.requests)
            case Inbound() if details.content:
                self._handle_message(ctx, replace(event, text=ctx.message.text), parsed.command, preparation)
            case Inbound() if event.revision:
                self.edits.replace_stored_text(ctx, event, None)

        if ctx.accepted and ctx.binding and inputs.has_gap(conn, ctx.binding.session_id):
            ctx.reply(f"⚠️ Of the messages here since my last answer, I read only the latest {MAX_CONTEXT_MESSAGES}.")
        self.dispatcher.signal(conn, WakeupTopic.HANDLED, channel.account)
        return ctx.accepted

    def _handle_message(
        self, ctx: MessageContext, event: Inbound, command: ParsedCommand | None, preparation: CommandPreparation | None
    ) -> None:
        command = routing.command_for_bot(command, event, ctx.binding, ctx.place)
        if self.edits.handle_known_message(ctx, event, command):
            return
        facts = routing.RoutingFacts(
            event=event,
            command=command,
            details=ctx.details,
            place=ctx.place,
            binding=ctx.binding,
            open_prompts=() if command else ctx.open_prompts(),
            is_silently_watched=watched_places.is_silently_watched(ctx),
        )
        route = routing.route(facts, self.directory)
        if routing.counts_towards_bot_loop(facts, route) and limits.check_bot_loop(ctx):
            route = routing.KeepAsContext()
        self._follow_route(ctx, facts, route, preparation)
        _update_sole_participant(ctx, event)

    def _follow_route(
        self,
        ctx: MessageContext,
        facts: routing.RoutingFacts,
        route: routing.Route,
        preparation: CommandPreparation | None,
    ) -> None:
        event = facts.event
        match route:
            case routing.SubmitRequest() if event.late:
                self.requests.submit(ctx, f"{_LATE_MESSAGE_NOTE}\n{event.text}", InputMode.QUEUE)
            case routing.SubmitRequest():
                self.requests.submit(ctx, event.text, InputMode.PLAIN)
            case routing.RunCommand(command):
                self._run_command(ctx, command, preparation)
            case routing.KeepAsContext():
                self.requests.store_as_context(ctx)
            case routing.WatchMessage():
                watched_places.submit(ctx, self.requests)
            case routing.AnswerQuestion(question, otherwise):
                if not self.prompts.answer_question(ctx, event, question):
                    self._follow_route(ctx, facts, otherwise, preparation)
            case routing.ExplainApproval(prompt):
                explain_approval(ctx, prompt)
            case routing.ShowHelp():
                ctx.sessions.start_new()
                self.commands.get("help").run(ctx, "")
            case routing.RefuseAccess():
                _log_refusal(ctx, route)
                ctx.reply(route.text, visibility="private")
                if not (facts.command or ctx.is_admitted):
                    self.requests.store_as_context(ctx)
            case routing.AskToResend():
                reason = _TOO_OLD if event.too_old else _THREAD_MOVED_ON
                ctx.reply(f"I missed an earlier message from {escape_markdown(ctx.person.name)} in an outage. {reason}")
                if not facts.command:
                    self.requests.store_as_context(ctx)
            case routing.IgnoreMessage():
                pass

    def _run_command(self, ctx: MessageContext, parsed: ParsedCommand, preparation: CommandPreparation | None) -> None:
        command = parsed.command
        if not command:
            parsed.run(ctx, parsed.argument)
            return
        if reason := self.commands.why_withheld(ctx, command.name):
            ctx.reply(reason)
        elif command.prepare and not preparation:
            raise EventNotReadyError  # What kept `prepare_command` from running the step has changed since.
        else:
            ctx.prepared = preparation.result if preparation else None
            self.commands.handler_for(ctx, command)(ctx, parsed.argument)
        edits.record_effect(ctx, command.name)

    def _handle_gateway_message(self, ctx: MessageContext, event: GatewayMessage) -> None:
        refusal = routing.access_refusal(ctx.person, ctx.places, EventIntent.TEXT, self.directory)
        if refusal:
            _log_refusal(ctx, refusal)
        gateway_messages.submit(
            ctx,
            event,
            refusal=refusal.text if refusal else None,
            agent_registry=self.agent_registry,
            requests=self.requests,
            prompt_replies=self.prompts,
        )

    async def prepare_command(
        self, db: Database, channel: Channel, parsed: ParsedEvent, details: EventDetails
    ) -> CommandPreparation | None:
        """Run the `prepare` step of the event's command, before the transaction.

        Return None if there is no such step, or if the command would not be run anyway.
        """
        event, invoked = parsed.event, parsed.command
        if not (invoked and invoked.command and invoked.command.prepare and isinstance(event, Inbound)):
            return None
        if isinstance(event, GatewayMessage) or details.is_watched or not details.content or event.overtaken:
            return None
        refusal = routing.access_refusal(details.person, details.places, invoked.intent, self.directory)
        if refusal:
            return None

        def take_snapshot(conn: Connection) -> CommandPrepareContext | None:
            if not any(row.id == parsed.inbox_id for row in inbox.unhandled(conn, channel.account)):
                return None  # A stop or a deletion has cancelled the command while it waited.
            ctx = self._context(conn, channel, parsed, details)
            if edits.is_known_message(ctx, event, invoked) or self.commands.why_withheld(ctx, invoked.name):
                return None
            if not routing.can_end_bot_loop(invoked) and limits.predict_bot_loop(ctx):
                return None
            return CommandPrepareContext(
                db=db,
                person=ctx.person,
                places=ctx.places,
                is_slash=ctx.is_slash,
                binding=ctx.binding,
                session=ctx.sessions.current(),
            )

        snapshot = await db.write(take_snapshot)  # A write, only because the loop guard locks its counter.
        if not snapshot:
            return None
        return CommandPreparation(await invoked.command.prepare(snapshot, invoked.argument))

    def skip(self, conn: Connection, channel: Channel, inbox_id: int, parsed: ParsedEvent | None) -> None:
        """Mark an event that cannot be handled as handled, and apologise if it was meant for the bot."""
        if not inbox.mark_handled(conn, inbox_id):
            return
        if parsed and routing.is_for_bot_anywhere(parsed.event, parsed.intent):
            ctx = self._context(conn, channel, parsed, EventDetails(unknown_person(parsed.event.sender)))
            ctx.reply(f"⚠️ I could not handle that. Try again, or tell an operator. (Log row `{inbox_id}`.)")

    def _context(
        self, conn: Connection, channel: Channel, parsed: ParsedEvent, details: EventDetails
    ) -> MessageContext:
        return MessageContext(
            conn=conn,
            now=time.time(),
            channel=channel,
            inbox_id=parsed.inbox_id,
            event=parsed.event,
            details=details,
            place=settings_for_place(self.places, details.places),
            directory=self.directory,
            dispatcher=self.dispatcher,
        )


def _log_refusal(ctx: MessageContext, refusal: routing.RefuseAccess) -> None:
    if refusal.log_message:
        log.info(refusal.log_message, person=ctx.person.id)


def _update_sole_participant(ctx: MessageContext, event: Inbound) -> None:
    """Record who is alone with the bot in the thread, and so needs no mention. A second writer ends that."""
    binding = ctx.binding
    if event.from_bot or event.slash or event.button or not binding or binding.sole in (None, event.sender):
        return
    is_first_writer = binding.sole == ANYONE and not event.people
    ctx.sessions.bind(binding.session_id, replace(binding, sole=event.sender if is_first_writer else None))


def _report_undecryptable(ctx: MessageContext, event: UndecryptableMessage) -> None:
    """Ask the sender to repeat a message whose key has not arrived, if the message is surely for the bot.

    In any other place the bot cannot tell whom the message is for, so the message goes on waiting for its key.
    """
    is_alone_with_bot = event.direct or (ctx.binding and ctx.binding.sole == event.sender)
    if ctx.is_admitted and is_alone_with_bot:
        edits.ignore_if_it_arrives(ctx)
        ctx.reply("⚠️ I can't decrypt your message, because its key has not reached me. Please send it again.")


def _store_rating(ctx: MessageContext, event: Rating) -> None:
    """Store a 👍 or a 👎 on one of the bot's answers."""
    if not ctx.is_admitted:
        return
    if turn_id := outbox.turn_of_message(ctx.conn, ctx.thread.account, event.place, event.target):
        rating = feedback.Feedback(turn_id, ctx.person, ctx.directory.person_key(ctx.person), event.value, event.at)
        feedback.put(ctx.conn, ctx.thread.account, event.place, event.message, rating)
