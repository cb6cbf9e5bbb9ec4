"""The one reader of Slack messages, for events, a thread's history, catching up, searches and links."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ValidationError

from channels.base import Attachment, Inbound, MessageDeletion, RateLimited, Unreachable
from channels.slack import mrkdwn
from channels.slack.api import Json
from channels.slack.content import BlockKitReader
from channels.slack.conversations import is_direct
from channels.slack.lookup import SlackLookup

LOOK_UP_SECONDS = 2.0
"""An event has to be acknowledged within three seconds."""

_WRITTEN = (None, "bot_message", "file_share", "thread_broadcast", "reply_broadcast", "me_message")
"""Any other subtype is a notice by Slack, such as a new topic."""
_WITHOUT_CONTENT = ("channel_join", "channel_leave", "group_join", "group_leave", "tombstone", "assistant_app_thread")
_SLACK_ITSELF = ("USLACKBOT", "USLACK")
_PREVIEW_FIELDS = {"from_url", "original_url", "app_unfurl_url", "is_app_unfurl", "is_msg_unfurl"}


class _File(BaseModel):
    id: str
    name: str | None = None
    title: str | None = None
    alt_txt: str | None = None
    mimetype: str | None = None
    size: int | None = None
    subtype: str | None = None
    mode: str | None = None
    is_external: bool | None = None
    external_url: str | None = None
    url_private: str | None = None

    def attachment(self) -> Attachment:
        media_type, voice = self.mimetype or "", self.subtype == "slack_audio"
        if voice:  # Some clients label it as a video, after its container.
            media_type = f"audio/{media_type.partition('/')[2] or 'mp4'}"
        return Attachment(self.name or self.title or "file", media_type, self.size or 0, self.id, voice, self.id)

    @property
    def details(self) -> str:
        """What the message shows of the file besides its name and its content."""
        name = self.attachment().name
        title = "" if self.title in (name, PurePosixPath(name).stem) else self.title
        address = (self.external_url or self.url_private) if self.is_external or self.mode == "external" else ""
        shown = ", ".join(filter(None, (title, self.alt_txt, address)))
        return f"{name}: {shown}" if shown else ""


class _Edited(BaseModel):
    ts: str


class _Message(BaseModel):
    ts: str
    thread_ts: str | None = None
    client_msg_id: str | None = None
    subtype: str | None = None
    user: str | None = None
    bot_id: str | None = None
    username: str | None = None
    bot_profile: dict[str, Any] | None = None
    text: str | None = None
    edited: _Edited | None = None
    blocks: list[Any] | None = None
    attachments: list[dict[str, Any] | None] | None = None
    files: list[Any] | None = None


@dataclass(frozen=True)
class _Content:
    """All that a message holds. The texts are `mrkdwn`."""

    body: str
    attachments: list[tuple[Json, str]]
    files: list[_File]
    """With the tombstones of deleted ones, and with those inside blocks and attachments."""
    unreadable: tuple[str, ...]
    people: dict[str, bool]
    """As `BlockKitReader.people`, for the body alone."""

    @classmethod
    def of(cls, message: _Message) -> "_Content":
        reader = BlockKitReader()
        body = reader.read_body(message.text or "", message.blocks or [])
        people = dict(reader.people)
        attachments = [
            # The author of a person's forward is named as the author of the quote.
            (
                each,
                reader.read_attachment(
                    each | {"author_name": ""} if each.get("is_share") and not message.bot_id else each
                ),
            )
            for each in message.attachments or ()
            if each
        ]
        files: dict[str, _File] = {}
        # A voice note that is forwarded is not the sender's own words.
        for raw in [*filter(None, message.files or ()), *(each | {"subtype": None} for each in reader.files)]:
            try:
                file = _File.model_validate(raw)
                files.setdefault(file.id, file)
            except ValidationError:
                body = f"{body}\n{reader.note_unreadable('a file whose details are malformed')}".lstrip()
        return cls(body, attachments, list(files.values()), tuple(dict.fromkeys(reader.unreadable)), people)

    def mentions(self, user: str) -> bool:
        """Rich text says exactly what is code. In `mrkdwn` that has to be guessed from the backticks."""
        return self.people[user] if user in self.people else mrkdwn.mentions_user(self.body, user)

    @property
    def live_files(self) -> list[_File]:
        return [each for each in self.files if each.mode != "tombstone"]


@dataclass(frozen=True)
class SlackMessageReader:
    """Its methods give None for what is of no interest, and raise ValueError for what is malformed."""

    me: str
    lookup: SlackLookup
    agent_pane: bool = False

    async def read(self, place: str, raw: Json, *, notices: bool = False) -> Inbound | None:
        """The message, with the `revision` of its last edit. With `notices`, Slack's own are read too, as a bot's."""
        message = _Message.model_validate(raw)
        sender, is_notice = message.user or message.bot_id, message.subtype not in _WRITTEN
        if not sender or (is_notice and (not notices or message.subtype in _WITHOUT_CONTENT)):
            return None
        content = _Content.of(message)
        # Judged by the content, so that a mention's two events agree.
        mentioned = content.mentions(self.me)
        from_bot = is_notice or await self._is_from_bot(message, for_us=mentioned or is_direct(place))
        app_name = message.username or (message.bot_profile or {}).get("name") or ""
        said = Inbound(
            place=place,
            thread=self.thread_of(place, raw),
            message=message.ts,
            sender=f"slack:{sender}",
            text="",
            mentioned=mentioned,
            direct=is_direct(place),
            from_bot=from_bot,
            revision=message.edited.ts if message.edited else "",
            files=tuple(file.attachment() for file in content.live_files),
            alias=str(app_name) if message.bot_id and from_bot else "",
            app=f"slack:{message.bot_id}" if message.bot_id else "",
            app_name=str(app_name) if message.bot_id else "",
            send_id=message.client_msg_id or "",
            unreadable=content.unreadable,
        )
        own = [content.body or (f"[{message.subtype}]" if is_notice else "")]
        quoted = []
        for attachment, written in content.attachments:
            if author := _other_author(attachment, from_bot=from_bot):
                quoted.append(self._quote(place, author, written))
            else:
                own.append(written)
        quoted += [self._quote(place, "File details", each.details) for each in content.live_files if each.details]
        return replace(self.with_text(said, "\n".join(own)), quoted=tuple(quoted))

    def deleted_files(self, place: str, raw: Json, before: Json | None = None) -> MessageDeletion | None:
        """The files that a message has lost: its tombstones, and those that only its earlier form has."""
        message = _Message.model_validate(raw)
        now, was = _Content.of(message), _Content.of(_Message.model_validate(before or raw))
        left = [each.attachment() for each in now.live_files]
        ever = dict.fromkeys(each.id for each in (*was.files, *now.files))
        if not (gone := tuple(each for each in ever if each not in (file.id for file in left))):
            return None
        return replace(self.deletion(place, raw), files=gone, files_left=tuple(each.name for each in left))

    def deletion(self, place: str, raw: Json) -> MessageDeletion:
        message = _Message.model_validate(raw)
        return MessageDeletion(place, self.thread_of(place, raw), message.ts, f"slack:{message.user or message.bot_id}")

    def thread_of(self, place: str, raw: Json) -> str:
        if raw.get("thread_ts") and raw["thread_ts"] != raw["ts"]:
            return str(raw["thread_ts"])
        return "" if is_direct(place) and not self.agent_pane else str(raw["ts"])

    def with_text(self, event: Inbound, written: str) -> Inbound:
        people = dict.fromkeys(f"slack:{user}" for user in mrkdwn.PERSON.findall(written) if user != self.me)
        places = dict.fromkeys(mrkdwn.UNNAMED_PLACE.findall(written))
        return replace(event, text=mrkdwn.to_markdown(written, self.me), people=tuple(people), places=tuple(places))

    def _quote(self, place: str, author: str, written: str) -> Inbound:
        return self.with_text(Inbound(place, "", "", "", "", from_bot=True, alias=author), written)

    async def _is_from_bot(self, message: _Message, *, for_us: bool) -> bool:
        """What a person posts through an app has a `bot_id` too, and only their account tells them from a bot."""
        if message.user in _SLACK_ITSELF or not message.bot_id:
            return message.user in _SLACK_ITSELF
        apps_user = (message.bot_profile or {}).get("user_id")
        if message.subtype == "bot_message" or not message.user or message.user in (self.me, apps_user):
            return True
        try:
            async with asyncio.timeout(LOOK_UP_SECONDS):
                return not await self.lookup.is_person(message.user)
        except (RateLimited, Unreachable, TimeoutError) as error:
            if for_us:
                raise Unreachable(f"can't look the sender up ({error or 'no answer in time'})") from None
            return True


def _other_author(attachment: Json, *, from_bot: bool) -> str:
    """Whose words an attachment holds. Empty if they are the sender's own, as in an alert or a pasted table."""
    if not attachment.get("is_share") and attachment.keys() & _PREVIEW_FIELDS:
        return "Link preview"
    if from_bot:
        return ""
    if attachment.get("is_share"):
        return f"{attachment.get('author_name') or 'Someone'} (forwarded)"
    match attachment:
        case {"blocks": [{"type": "table"}, *_]}:
            return ""
    return "Attachment"
