"""Parses a room's decrypted events, and converts them to the types of `channels.base`. It makes no requests."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import BaseModel, Field

from channels.base import Attachment, Decision, Inbound, Rating
from channels.matrix.render import PROMPT_FIELD

_CHOICES: dict[str, Literal["approve", "deny"]] = {"✅": "approve", "❌": "deny"}
_THUMBS = {"👍": 1, "👎": -1}
_FILE_MSGTYPES = ("m.image", "m.file", "m.audio", "m.video")


class _Reply(BaseModel):
    event_id: str = Field(default="", max_length=255)


class _Relation(BaseModel):
    rel_type: str = ""
    event_id: str = Field(default="", max_length=255)
    key: str = ""
    reply: _Reply | None = Field(default=None, alias="m.in_reply_to")
    is_falling_back: bool = False


class _Mentions(BaseModel):
    user_ids: list[str] = []


class _Content(BaseModel):
    msgtype: str = ""
    body: str = ""
    formatted_body: str | None = None
    relation: _Relation = Field(default=_Relation(), alias="m.relates_to")
    mentions: _Mentions | None = Field(default=None, alias="m.mentions")
    new: "_Content | None" = Field(default=None, alias="m.new_content")
    filename: str | None = None
    url: str | None = None
    file: dict[str, Any] | None = None
    info: dict[str, Any] | None = None
    voice: Any = Field(default=None, alias="org.matrix.msc3245.voice")
    redacts: str | None = None
    prompt_id: str | None = Field(default=None, validation_alias=PROMPT_FIELD)


class RoomEvent(BaseModel):
    """The fields of a Matrix room event that the bot uses."""

    type: str
    event_id: str
    sender: str
    content: _Content
    redacts: str | None = None
    origin_server_ts: float = 0

    @property
    def replaces(self) -> str:
        """The id of the event that this event edits, or an empty string."""
        return self.content.relation.event_id if self.content.relation.rel_type == "m.replace" else ""

    @property
    def replies_to(self) -> str:
        """The id of the event that this event really replies to, or an empty string.

        In a thread, clients also name the last message as a fallback for clients without threads. That does not count.
        """
        relation = self.content.relation
        return relation.reply.event_id if relation.reply and not relation.is_falling_back else ""

    def edited_by(self, edit: "RoomEvent") -> "RoomEvent | None":
        """Return this event with the edit applied, or None if the edit is not valid.

        The server accepts anyone's edit of anything, so the client has to check.
        """
        if (edit.sender, edit.type, edit.replaces) != (self.sender, "m.room.message", self.event_id):
            return None
        if self.replaces or not edit.content.new:
            return None
        content = edit.content.new.model_copy(update={"relation": self.content.relation})
        return self.model_copy(update={"type": edit.type, "content": content})

    @property
    def thread(self) -> str:
        return self.content.relation.event_id if self.content.relation.rel_type == "m.thread" else ""

    def thread_of_answer(self, *, direct: bool) -> str:
        """Return where the bot answers: in the event's thread, in a new thread under it, or at the top of a DM."""
        return self.thread or ("" if direct else self.event_id)

    @property
    def choice(self) -> Literal["approve", "deny"] | None:
        """What this event would decide, if it is a reaction to a prompt."""
        return _CHOICES.get(self.reaction)

    @property
    def reaction(self) -> str:
        """The emoji of a reaction, without a skin tone or a variation selector. Empty for any other event."""
        relation = self.content.relation
        is_reaction = self.type == "m.reaction" and relation.rel_type == "m.annotation"
        return re.sub("[\ufe0f\U0001f3fb-\U0001f3ff]", "", relation.key) if is_reaction else ""


@dataclass(frozen=True)
class MatrixBotUser:
    """The bot's id, and its display name in one room."""

    user_id: str
    display_name: str


def to_inbound(event: RoomEvent, room_id: str, me: MatrixBotUser, *, direct: bool) -> Inbound | None:
    """Convert a message. Return None for an edit, and for any event that is not a message."""
    content = event.content
    if event.type != "m.room.message" or not content.msgtype or content.relation.rel_type not in ("", "m.thread"):
        return None
    text = content.body
    files: tuple[Attachment, ...] = ()
    if content.msgtype in _FILE_MSGTYPES:
        files = (_to_attachment(content),)
        # A voice note's body is only a label, such as "Voice message".
        has_caption = content.filename and content.filename != text and content.voice is None
        if not has_caption:
            text = ""
    if content.relation.reply:
        # Older clients begin a reply with a quote of the original.
        text = re.sub(r"\A> <@[^\n]*\n(?:>[^\n]*\n)*\n", "", text)

    mentioned = _mentions_bot(content, text, me)
    if mentioned:
        text = _strip_leading_mention(text, me)
    mentioned_ids = content.mentions.user_ids if content.mentions else []

    return Inbound(
        place=room_id,
        thread=event.thread_of_answer(direct=direct),
        message=event.event_id,
        sender=f"matrix:{event.sender}",
        text=text.strip(),
        mentioned=mentioned,
        direct=direct,
        from_bot=content.msgtype == "m.notice",
        files=files,
        people=tuple(f"matrix:{user_id}" for user_id in mentioned_ids if user_id != me.user_id),
    )


def _mentions_bot(content: _Content, text: str, me: MatrixBotUser) -> bool:
    if content.mentions:
        return me.user_id in content.mentions.user_ids or bool(re.search(_whole_id_pattern(me), text))
    html_without_quote = (content.formatted_body or "").rpartition("</mx-reply>")[2]
    return bool(re.search(_whole_id_pattern(me), f"{text} {unquote(html_without_quote)}"))


def _strip_leading_mention(text: str, me: MatrixBotUser) -> str:
    pill = r"\[[^\]]*\]\(https://matrix\.to/#/" + re.escape(me.user_id) + r"\)"
    return re.sub(rf"\A\s*(?:{pill}|{_whole_id_pattern(me)}|@?{re.escape(me.display_name)}(?!\w))[:,]?", "", text)


def _whole_id_pattern(me: MatrixBotUser) -> str:
    """Return a pattern for the bot's id that does not match the start of a longer id."""
    return rf"{re.escape(me.user_id)}(?![\w-]|[.:]\w)"


def _to_attachment(content: _Content) -> Attachment:
    info = content.info or {}
    size = info["size"] if isinstance(info.get("size"), int) else 0
    locator = json.dumps(content.file or {"url": content.url})
    media_type = str(info.get("mimetype", ""))
    if content.msgtype == "m.audio" and not media_type.startswith("audio/"):
        media_type = "audio/x-unknown"
    name = content.filename or content.body
    return Attachment(name=name, media_type=media_type, size=size, locator=locator, voice=content.voice is not None)


def to_decision(reaction: RoomEvent, target: RoomEvent, room_id: str) -> Decision | None:
    """Convert a ✅ or ❌ reaction on `target`, one of the bot's own events, if that event is a prompt."""
    if not (reaction.choice and target.content.prompt_id):
        return None
    return Decision(
        place=room_id,
        thread=target.thread,
        message=reaction.event_id,
        sender=f"matrix:{reaction.sender}",
        prompt_id=target.content.prompt_id,
        choice=reaction.choice,
    )


def to_rating(event: RoomEvent, room_id: str) -> Rating | None:
    """Convert a 👍 or 👎 reaction. Return None for any other event."""
    if event.reaction not in _THUMBS:
        return None
    return Rating(
        place=room_id,
        thread="",
        message=event.event_id,
        sender=f"matrix:{event.sender}",
        target=event.content.relation.event_id,
        value=_THUMBS[event.reaction],
        at=event.origin_server_ts / 1000,
    )
