"""Turns Slack's events, slash commands and clicks into the contract's types."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from channels.contract import Attachment, Decision, Deletion, Event, Inbound, Rating
from channels.slack import text
from channels.slack.api import Json
from channels.slack.places import is_direct

# Any other subtype is a notice, such as a join.
_SAID = (None, "bot_message", "file_share", "thread_broadcast", "me_message")
_THUMBS = {"+1": 1, "thumbsup": 1, "-1": -1, "thumbsdown": -1}


class _Id(BaseModel):
    id: str


class _File(_Id):
    name: str | None = None
    title: str | None = None
    mimetype: str | None = None
    size: int | None = None
    subtype: str | None = None
    mode: str | None = None

    def attachment(self) -> Attachment:
        media_type, voice = self.mimetype or "", self.subtype == "slack_audio"
        if voice:  # Some clients label it as a video, after its container.
            media_type = f"audio/{media_type.partition('/')[2] or 'mp4'}"
        return Attachment(self.name or self.title or "file", media_type, self.size or 0, self.id, voice, self.id)


class _Edited(BaseModel):
    ts: str


class _Message(BaseModel):
    ts: str
    thread_ts: str | None = None
    subtype: str | None = None
    user: str | None = None
    bot_id: str | None = None
    username: str | None = None
    bot_profile: dict[str, Any] | None = None
    text: str | None = None
    edited: _Edited | None = None
    blocks: list[Any] | None = None
    attachments: list[dict[str, Any]] | None = None
    files: list[_File] | None = None

    @property
    def live_files(self) -> list[_File]:
        """A deleted file stays in its message, as a tombstone."""
        return [each for each in self.files or () if each.mode != "tombstone"]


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
class Normaliser:
    """Its methods give None for what is of no interest, and raise ValueError for what is malformed."""

    me: str
    agent_pane: bool = False

    def request(self, body: Json) -> Event | None:
        match body:
            case {"type": "event_callback", "event": {"type": "message" | "app_mention"} as event}:
                found = self._change(_Where.model_validate(event).channel, event)
                return None if found and found.sender == f"slack:{self.me}" else found
            case {"type": "event_callback", "event": {"type": "agent_session_stopped"} as event, "event_id": str(key)}:
                stopped = _Stopped.model_validate(event)
                return _stop(stopped.channel, stopped.thread_ts or "", key, stopped.user)
            case {"type": "event_callback", "event": {"type": "file_deleted", "file_id": str(file)}}:
                return Deletion("", "", "", "", files=(file,))
            case {"event": {"type": "reaction_added" | "reaction_removed", "item": {"type": "message"}} as event}:
                return self._rating(_Reaction.model_validate(event))
            case {"type": "block_actions"}:
                return _click(_Click.model_validate(body))
            case {"command": _}:
                slash = _Slash.model_validate(body)
                asked = Inbound(slash.channel_id, "", slash.trigger_id, f"slack:{slash.user_id}", "", slash=True)
                return replace(self._with_text(asked, slash.text), mentioned=True, handle=slash.response_url)
        return None

    def message(self, place: str, raw: Json) -> Inbound | None:
        """With the `revision` of its last edit."""
        message = _Message.model_validate(raw)
        sender = message.user or message.bot_id
        if not sender or message.subtype not in _SAID:
            return None
        bot_name = message.username or (message.bot_profile or {}).get("name") or ""
        said = Inbound(
            place=place,
            thread=self._thread(place, message),
            message=message.ts,
            sender=f"slack:{sender}",
            text="",
            # Judged by the text, so that a mention's two events agree.
            mentioned=self.me in text.PERSON.findall(message.text or ""),
            direct=is_direct(place),
            from_bot=bool(message.bot_id) or sender == "USLACKBOT",
            revision=message.edited.ts if message.edited else "",
            files=tuple(file.attachment() for file in message.live_files),
            alias=str(bot_name) if message.bot_id else "",
            app=f"slack:{message.bot_id}" if message.bot_id else "",
        )
        written = text.of_message(message.text or "", message.blocks or [], from_bot=said.from_bot)
        attached = [each for each in message.attachments or () if each.get("is_share") or "from_url" not in each]
        if said.from_bot:
            return self._with_text(said, "\n".join([written, *map(text.of_attachment, attached)]))
        # What a person forwards is somebody else's words.
        forwards = (Inbound(place, "", "", "", "", from_bot=True, alias=_forwarded(each)) for each in attached)
        quoted = map(self._with_text, forwards, map(_forwarded_text, attached))
        return replace(self._with_text(said, written), quoted=tuple(quoted))

    def deleted_files(self, place: str, raw: Json, before: Json | None = None) -> Deletion | None:
        """The files that a message has lost: its tombstones, and those that only its earlier form has."""
        message, was = _Message.model_validate(raw), _Message.model_validate(before or raw)
        left = [each.attachment() for each in message.live_files]
        ever = dict.fromkeys(each.id for each in (*(was.files or ()), *(message.files or ())))
        if not (gone := tuple(each for each in ever if each not in (file.id for file in left))):
            return None
        where = (place, self._thread(place, message), message.ts)
        return Deletion(*where, f"slack:{message.user or message.bot_id}", gone, tuple(each.name for each in left))

    def _change(self, place: str, event: Json) -> Event | None:
        match event:
            case {"subtype": "message_deleted", "previous_message": gone} | {
                "message": {"subtype": "tombstone"},
                "previous_message": gone,
            }:
                was = _Message.model_validate(gone)
                return Deletion(place, self._thread(place, was), was.ts, f"slack:{was.user or was.bot_id}")
            case {"subtype": "message_deleted", "deleted_ts": str(ts)}:
                return Deletion(place, "", ts, "")
            case {"subtype": "message_changed", "message": dict(new)}:
                # A link's preview and a new reply change a message too, but leave its words alone.
                edit, before = self.message(place, new), event.get("previous_message")
                old = self.message(place, before) if isinstance(before, dict) else None
                if (
                    not edit
                    or (old and (old.text, old.mentioned) == (edit.text, edit.mentioned))
                    or not (old or edit.revision)
                ):
                    return self.deleted_files(place, new, before if old else None)
                return replace(edit, revision=edit.revision or str(event.get("ts")))
        return self.message(place, event)

    def _rating(self, reaction: _Reaction) -> Rating | None:
        value, item = _THUMBS.get(reaction.reaction.partition("::")[0]), reaction.item
        if not value or reaction.user == self.me or reaction.item_user not in (None, self.me):
            return None
        key, value = f"{item.ts}/{reaction.user}/{reaction.reaction}", value * (reaction.type == "reaction_added")
        return Rating(item.channel, "", key, f"slack:{reaction.user}", item.ts, value, reaction.event_ts)

    def _thread(self, place: str, message: _Message) -> str:
        if message.thread_ts and message.thread_ts != message.ts:
            return message.thread_ts
        return "" if is_direct(place) and not self.agent_pane else message.ts

    def _with_text(self, event: Inbound, written: str) -> Inbound:
        people = dict.fromkeys(f"slack:{user}" for user in text.PERSON.findall(written) if user != self.me)
        places = dict.fromkeys(text.UNNAMED_PLACE.findall(written))
        return replace(event, text=text.plain(written, self.me), people=tuple(people), places=tuple(places))


def _forwarded(attachment: Json) -> str:
    return f"{attachment.get('author_name') or 'Someone'} (forwarded)"


def _forwarded_text(attachment: Json) -> str:
    """With the link to the original, by which its thread can be read."""
    return f"{text.of_attachment(attachment)}\n{attachment.get('from_url') or ''}"


def _click(click: _Click) -> Event | None:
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
