"""Turns Slack's events, slash commands and clicks into the contract's types."""

from dataclasses import dataclass, replace

from pydantic import BaseModel

from channels.base import ChannelEvent, Decision, Inbound, MessageDeletion, Rating
from channels.slack.api import Json
from channels.slack.conversations import is_direct
from channels.slack.messages import SlackMessageReader

_THUMBS = {"+1": 1, "thumbsup": 1, "-1": -1, "thumbsdown": -1}


class _Id(BaseModel):
    id: str


class _Where(BaseModel):
    channel: str
    thread_ts: str | None = None


class _Stopped(_Where):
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


class _Slash(BaseModel):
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


class _Typed(BaseModel):
    value: str | None = None


class _State(BaseModel):
    values: dict[str, dict[str, _Typed]] = {}


class _Click(BaseModel):
    user: _Id
    channel: _Id
    container: _Container = _Container()
    message: _Container = _Container()
    state: _State = _State()
    actions: tuple[_Action]


@dataclass(frozen=True)
class SlackEventParser:
    """Its methods give None for what is of no interest, and raise ValueError for what is malformed."""

    reader: SlackMessageReader

    async def parse(self, body: Json) -> ChannelEvent | None:
        match body:
            case {"type": "event_callback", "event": {"type": "message" | "app_mention"} as event}:
                found = await self._change(_Where.model_validate(event).channel, event)
                return None if found and found.sender == f"slack:{self.reader.me}" else found
            case {"type": "event_callback", "event": {"type": "agent_session_stopped"} as event, "event_id": str(key)}:
                stopped = _Stopped.model_validate(event)
                return _stop(stopped.channel, stopped.thread_ts or "", key, stopped.user)
            case {"type": "event_callback", "event": {"type": "file_deleted", "file_id": str(file)}}:
                return MessageDeletion("", "", "", "", files=(file,))
            case {"event": {"type": "reaction_added" | "reaction_removed", "item": {"type": "message"}} as event}:
                return self._rating(_Reaction.model_validate(event))
            case {"type": "block_actions"}:
                return _click(_Click.model_validate(body))
            case {"command": _}:
                slash = _Slash.model_validate(body)
                asked = Inbound(slash.channel_id, "", slash.trigger_id, f"slack:{slash.user_id}", "", slash=True)
                return replace(self.reader.with_text(asked, slash.text), mentioned=True, handle=slash.response_url)
        return None

    async def _change(self, place: str, event: Json) -> ChannelEvent | None:
        match event:
            case {"subtype": "message_deleted", "previous_message": gone} | {
                "message": {"subtype": "tombstone"},
                "previous_message": gone,
            }:
                return self.reader.deletion(place, gone)
            case {"subtype": "message_deleted", "deleted_ts": str(ts)}:
                return MessageDeletion(place, "", ts, "")
            case {"subtype": "message_changed", "message": dict(new)}:
                return await self._edit(place, new, event.get("previous_message"), str(event.get("ts")))
        return await self.reader.read(place, event)

    async def _edit(self, place: str, new: Json, before: Json | None, changed_at: str) -> ChannelEvent | None:
        """A link's preview and a new reply change a message too, but take nothing from it and are no edit."""
        edit = await self.reader.read(place, new)
        old = await self.reader.read(place, before) if isinstance(before, dict) else None
        if edit and ((old.text, old.mentioned) != (edit.text, edit.mentioned) if old else edit.revision):
            return replace(edit, revision=edit.revision or changed_at)
        files = self.reader.deleted_files(place, new, before if old else None)
        if not (edit and old and _lost_a_quote(old, edit)):
            return files
        if files:
            return replace(files, quotes_left=tuple(each.text for each in edit.quoted))
        return replace(edit, revision=edit.revision if edit.revision not in ("", old.revision) else changed_at)

    def _rating(self, reaction: _Reaction) -> Rating | None:
        value, item = _THUMBS.get(reaction.reaction.partition("::")[0]), reaction.item
        if not value or reaction.user == self.reader.me or reaction.item_user not in (None, self.reader.me):
            return None
        key, value = f"{item.ts}/{reaction.user}/{reaction.reaction}", value * (reaction.type == "reaction_added")
        return Rating(item.channel, "", key, f"slack:{reaction.user}", item.ts, value, reaction.event_ts)


def _lost_a_quote(old: Inbound, new: Inbound) -> bool:
    """Whether a forward or a preview was taken out. An app that refreshes its preview has taken nothing out."""
    edited = new.revision != old.revision
    return len(new.quoted) < len(old.quoted) or (edited and not set(old.quoted) <= set(new.quoted))


def _click(click: _Click) -> ChannelEvent | None:
    [action], person = click.actions, click.user.id
    where = (
        click.channel.id,
        click.container.thread_ts or click.message.thread_ts or "",
        f"{action.action_ts}/{person}",
    )
    prompt_id, _, option = action.value.partition(" ")
    match action.action_id.partition("-")[0]:
        case "stop":
            return _stop(*where, person)
        case "approve" | "session" as choice:
            return Decision(*where, f"slack:{person}", prompt_id, choice)
        case "deny":
            reason = click.state.values.get("reason", {}).get("reason")
            return Decision(*where, f"slack:{person}", prompt_id, "deny", (reason and reason.value) or "")
        case "answer":
            return Decision(*where, f"slack:{person}", prompt_id, "answer", option)
    return None


def _stop(place: str, thread: str, key: str, user: str) -> Inbound:
    return Inbound(place, thread, key, f"slack:{user}", "!stop", mentioned=True, direct=is_direct(place), button=True)
