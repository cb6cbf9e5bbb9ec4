"""Turns a room's decrypted events into the contract's types."""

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
_FILES = ("m.image", "m.file", "m.audio", "m.video")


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
    type: str
    event_id: str
    sender: str
    content: _Content
    redacts: str | None = None
    origin_server_ts: float = 0

    @property
    def replaces(self) -> str:
        return self.content.relation.event_id if self.content.relation.rel_type == "m.replace" else ""

    @property
    def replies_to(self) -> str:
        """Within a thread, clients name its last message for the sake of those that know no threads."""
        relation = self.content.relation
        return relation.reply.event_id if relation.reply and not relation.is_falling_back else ""

    def edited_by(self, edit: "RoomEvent") -> "RoomEvent | None":
        """The server accepts anyone's edit of anything, so it is for us to refuse."""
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
        return self.thread or ("" if direct else self.event_id)

    @property
    def choice(self) -> Literal["approve", "deny"] | None:
        """What this event would decide, if it is a reaction to a prompt."""
        return _CHOICES.get(self.reaction)

    @property
    def reaction(self) -> str:
        """Without a skin tone or a variation selector."""
        relation = self.content.relation
        reacts = self.type == "m.reaction" and relation.rel_type == "m.annotation"
        return re.sub("[\ufe0f\U0001f3fb-\U0001f3ff]", "", relation.key) if reacts else ""


@dataclass(frozen=True)
class MatrixBotUser:
    user_id: str
    display_name: str


def to_inbound(event: RoomEvent, room_id: str, me: MatrixBotUser, *, direct: bool) -> Inbound | None:
    """None for an edit, and for anything but a message."""
    content = event.content
    if event.type != "m.room.message" or not content.msgtype or content.relation.rel_type not in ("", "m.thread"):
        return None
    text = content.body
    files: tuple[Attachment, ...] = ()
    if content.msgtype in _FILES:
        # A voice note's body is only a label, such as "Voice message".
        captioned = content.filename and content.filename != text and content.voice is None
        text, files = text if captioned else "", (_attachment(content),)
    if content.relation.reply:
        text = re.sub(r"\A> <@[^\n]*\n(?:>[^\n]*\n)*\n", "", text)

    whole_id = rf"{re.escape(me.user_id)}(?![\w-]|[.:]\w)"
    if content.mentions:
        mentioned = me.user_id in content.mentions.user_ids or bool(re.search(whole_id, text))
    else:
        html = (content.formatted_body or "").rpartition("</mx-reply>")[2]
        mentioned = bool(re.search(whole_id, f"{text} {unquote(html)}"))
    if mentioned:
        pill = r"\[[^\]]*\]\(https://matrix\.to/#/" + re.escape(me.user_id) + r"\)"
        text = re.sub(rf"\A\s*(?:{pill}|{whole_id}|@?{re.escape(me.display_name)}(?!\w))[:,]?", "", text)
    others = [each for each in content.mentions.user_ids if each != me.user_id] if content.mentions else []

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
        people=tuple(f"matrix:{each}" for each in others),
    )


def _attachment(content: _Content) -> Attachment:
    info = content.info or {}
    size = info["size"] if isinstance(info.get("size"), int) else 0
    locator = json.dumps(content.file or {"url": content.url})
    media_type = str(info.get("mimetype", ""))
    if content.msgtype == "m.audio" and not media_type.startswith("audio/"):
        media_type = "audio/x-unknown"
    return Attachment(content.filename or content.body, media_type, size, locator, content.voice is not None)


def to_decision(reaction: RoomEvent, target: RoomEvent, room_id: str) -> Decision | None:
    """`target` is the bot's own event that was reacted to."""
    if not (reaction.choice and target.content.prompt_id):
        return None
    sender = f"matrix:{reaction.sender}"
    return Decision(room_id, target.thread, reaction.event_id, sender, target.content.prompt_id, reaction.choice)


def to_rating(event: RoomEvent, room_id: str) -> Rating | None:
    if not (value := _THUMBS.get(event.reaction)):
        return None
    target, at = event.content.relation.event_id, event.origin_server_ts / 1000
    return Rating(room_id, "", event.event_id, f"matrix:{event.sender}", target, value, at)
