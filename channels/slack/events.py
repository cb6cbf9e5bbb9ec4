"""Converts Slack's events, slash commands and button clicks to the types of `channels.base`."""

from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from channels.base import ChannelEvent, Decision, Inbound, MessageDeletion, Rating
from channels.slack.api import Json
from channels.slack.conversations import is_direct
from channels.slack.messages import SlackMessageReader

_THUMBS = {"+1": 1, "thumbsup": 1, "-1": -1, "thumbsdown": -1}


class _Id(BaseModel):
    id: str


class _Location(BaseModel):
    channel: str
    thread_ts: str | None = None


class _SessionStopped(_Location):
    user: str


class _Item(BaseModel):
    channel: str
    ts: str


class _Reaction(BaseModel):
    type: str
    user: str
    reaction: str
    item: _Item
    item_user: str | None = None
    event_ts: float


class _SlashCommand(BaseModel):
    channel_id: str
    user_id: str
    trigger_id: str
    response_url: str
    text: str = ""


class _Action(BaseModel):
    action_id: str
    value: str = ""
    action_ts: str


class _Container(BaseModel):
    thread_ts: str | None = None


class _InputValue(BaseModel):
    value: str | None = None


class _State(BaseModel):
    values: dict[str, dict[str, _InputValue]] = {}


class _Click(BaseModel):
    user: _Id
    channel: _Id
    container: _Container = _Container()
    message: _Container = _Container()
    state: _State = _State()
    actions: tuple[_Action]


@dataclass(frozen=True)
class SlackEventParser:
    """Parses the body of a request from Slack."""

    reader: SlackMessageReader

    async def parse(self, body: Json) -> ChannelEvent | None:
        """Return the request's event, or None if the bot has no use for it. Raise ValueError if it is malformed."""
        match body:
            case {"type": "event_callback", "event": {"type": "message" | "app_mention"} as event}:
                parsed = await self._parse_message_event(_Location.model_validate(event).channel, event)
                return None if parsed and parsed.sender == f"slack:{self.reader.me}" else parsed
            case {"type": "event_callback", "event": {"type": "agent_session_stopped"} as event, "event_id": str(key)}:
                stopped = _SessionStopped.model_validate(event)
                return _stop_command(stopped.channel, stopped.thread_ts or "", key, stopped.user)
            case {"type": "event_callback", "event": {"type": "file_deleted", "file_id": str(file)}}:
                return MessageDeletion(files=(file,))
            case {"event": {"type": "reaction_added" | "reaction_removed", "item": {"type": "message"}} as event}:
                return self._parse_rating(_Reaction.model_validate(event))
            case {"type": "block_actions"}:
                return _parse_click(_Click.model_validate(body))
            case {"command": _}:
                return self._parse_slash_command(_SlashCommand.model_validate(body))
        return None

    def _parse_slash_command(self, command: _SlashCommand) -> Inbound:
        event = Inbound(
            place=command.channel_id,
            thread="",
            message=command.trigger_id,
            sender=f"slack:{command.user_id}",
            text="",
            mentioned=True,
            slash=True,
            handle=command.response_url,
        )
        return self.reader.with_text(event, command.text)

    async def _parse_message_event(self, place: str, event: Json) -> ChannelEvent | None:
        match event:
            case {"subtype": "message_deleted", "previous_message": gone} | {
                "message": {"subtype": "tombstone"},
                "previous_message": gone,
            }:
                return self.reader.deletion(place, gone)
            case {"subtype": "message_deleted", "deleted_ts": str(ts)}:
                return MessageDeletion(place=place, message=ts)
            case {"subtype": "message_changed", "message": dict(new)}:
                return await self._parse_edit(place, new, event.get("previous_message"), str(event.get("ts")))
        return await self.reader.read(place, event)

    async def _parse_edit(self, place: str, new: Json, before: Json | None, changed_at: str) -> ChannelEvent | None:
        """Parse a `message_changed` event.

        A link's preview or a new reply changes a message too, but removes nothing from it, and so is not an edit.
        """
        edit = await self.reader.read(place, new)
        old = await self.reader.read(place, before) if isinstance(before, dict) else None
        if edit:
            is_edited = (old.text, old.mentioned) != (edit.text, edit.mentioned) if old else bool(edit.revision)
            if is_edited:
                return replace(edit, revision=edit.revision or changed_at)
        deleted_files = self.reader.deleted_files(place, new, before if old else None)
        if not (edit and old and _lost_a_quote(old, edit)):
            return deleted_files
        if deleted_files:
            return replace(deleted_files, quotes_left=tuple(quote.text for quote in edit.quoted))
        has_new_revision = edit.revision not in ("", old.revision)
        return edit if has_new_revision else replace(edit, revision=changed_at)

    def _parse_rating(self, reaction: _Reaction) -> Rating | None:
        value = _THUMBS.get(reaction.reaction.partition("::")[0])  # A skin tone follows the `::`.
        if not value or reaction.user == self.reader.me or reaction.item_user not in (None, self.reader.me):
            return None
        return Rating(
            place=reaction.item.channel,
            thread="",
            message=f"{reaction.item.ts}/{reaction.user}/{reaction.reaction}",
            sender=f"slack:{reaction.user}",
            target=reaction.item.ts,
            value=value if reaction.type == "reaction_added" else 0,
            at=reaction.event_ts,
        )


def _lost_a_quote(old: Inbound, new: Inbound) -> bool:
    """Return whether a forward or a preview was removed. An app that refreshes its preview has removed nothing."""
    edited = new.revision != old.revision
    return len(new.quoted) < len(old.quoted) or (edited and not set(old.quoted) <= set(new.quoted))


def _parse_click(click: _Click) -> ChannelEvent | None:
    [action] = click.actions
    place = click.channel.id
    thread = click.container.thread_ts or click.message.thread_ts or ""
    key = f"{action.action_ts}/{click.user.id}"
    prompt_id, _, option = action.value.partition(" ")
    decision = partial(
        Decision, place=place, thread=thread, message=key, sender=f"slack:{click.user.id}", prompt_id=prompt_id
    )
    match action.action_id.partition("-")[0]:
        case "stop":
            return _stop_command(place, thread, key, click.user.id)
        case "approve" | "session" as choice:
            return decision(choice=choice)
        case "deny":
            reason = click.state.values.get("reason", {}).get("reason")
            return decision(choice="deny", text=(reason and reason.value) or "")
        case "answer":
            return decision(choice="answer", text=option)
    return None


def _stop_command(place: str, thread: str, key: str, user: str) -> Inbound:
    """Return the `!stop` message that a Stop button stands for."""
    return Inbound(
        place=place,
        thread=thread,
        message=key,
        sender=f"slack:{user}",
        text="!stop",
        mentioned=True,
        direct=is_direct(place),
        button=True,
    )
