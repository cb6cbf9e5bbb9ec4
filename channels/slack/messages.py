"""Converts a Slack message to an `Inbound`. Events, thread history, the backfill, searches and links all use it."""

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

LOOKUP_TIMEOUT_SECONDS = 2.0
"""An event has to be acknowledged within three seconds."""

_AUTHORED_SUBTYPES = (None, "bot_message", "file_share", "thread_broadcast", "reply_broadcast", "me_message")
"""Any other subtype is a notice by Slack, such as a new topic."""
_EMPTY_SUBTYPES = ("channel_join", "channel_leave", "group_join", "group_leave", "tombstone", "assistant_app_thread")
_SLACK_SYSTEM_USERS = ("USLACKBOT", "USLACK")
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
        media_type = self.mimetype or ""
        voice = self.subtype == "slack_audio"
        if voice:  # Some clients label a voice note as a video, after its container format.
            media_type = f"audio/{media_type.partition('/')[2] or 'mp4'}"
        name = self.name or self.title or "file"
        return Attachment(
            name=name, media_type=media_type, size=self.size or 0, locator=self.id, voice=voice, id=self.id
        )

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


@dataclass(frozen=True, kw_only=True)
class _Content:
    """Everything that a message holds. The texts are `mrkdwn`."""

    body: str
    attachments: list[tuple[Json, str]]
    files: list[_File]
    """The files, including the tombstones of deleted files, and the files inside blocks and attachments."""
    unreadable: tuple[str, ...]
    people: dict[str, bool]
    """Like `BlockKitReader.people`, for the body only."""

    @classmethod
    def parse(cls, message: _Message) -> "_Content":
        reader = BlockKitReader()
        body = reader.read_body(message.text or "", message.blocks or [])
        people = dict(reader.people)
        attachments = []
        for attachment in filter(None, message.attachments or ()):
            # The original author of a person's forward is named as the author of the quote, and not again in its text.
            is_forward = attachment.get("is_share") and not message.bot_id
            text = reader.read_attachment(attachment | {"author_name": ""} if is_forward else attachment)
            attachments.append((attachment, text))
        # A forwarded voice note is not the sender's own words, so it loses its subtype.
        embedded_files = [raw | {"subtype": None} for raw in reader.files]
        files: dict[str, _File] = {}
        for raw in [*filter(None, message.files or ()), *embedded_files]:
            try:
                file = _File.model_validate(raw)
                files.setdefault(file.id, file)
            except ValidationError:
                body = f"{body}\n{reader.note_unreadable('a file whose details are malformed')}".lstrip()
        return cls(
            body=body,
            attachments=attachments,
            files=list(files.values()),
            unreadable=tuple(dict.fromkeys(reader.unreadable)),
            people=people,
        )

    def mentions(self, user: str) -> bool:
        """Return whether the body mentions the user outside code.

        Rich text marks code exactly, while in `mrkdwn` it has to be guessed from the backticks.
        """
        return self.people[user] if user in self.people else mrkdwn.mentions_user(self.body, user)

    @property
    def live_files(self) -> list[_File]:
        return [file for file in self.files if file.mode != "tombstone"]


@dataclass(frozen=True)
class SlackMessageReader:
    """Parses Slack's message objects. Its methods raise ValueError for a malformed message."""

    me: str
    """The bot's user id."""
    lookup: SlackLookup
    agent_pane: bool = False

    async def read(self, place: str, raw: Json, *, notices: bool = False) -> Inbound | None:
        """Return the message with the `revision` of its last edit, or None if it has nothing to read.

        With `notices`, Slack's own notices are read too, as messages from a bot.
        """
        message = _Message.model_validate(raw)
        sender = message.user or message.bot_id
        is_notice = message.subtype not in _AUTHORED_SUBTYPES
        if not sender or (is_notice and (not notices or message.subtype in _EMPTY_SUBTYPES)):
            return None
        content = _Content.parse(message)
        # A mention arrives as two events, `message` and `app_mention`. Deciding by the content makes both agree.
        mentioned = content.mentions(self.me)
        from_bot = is_notice or await self._is_from_bot(message, is_for_bot=mentioned or is_direct(place))
        app_name = message.username or (message.bot_profile or {}).get("name") or ""
        event = Inbound(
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
        own_texts = [content.body or (f"[{message.subtype}]" if is_notice else "")]
        quoted = []
        for attachment, text in content.attachments:
            if author := _other_author(attachment, from_bot=from_bot):
                quoted.append(self._quote(place, author, text))
            else:
                own_texts.append(text)
        quoted += [self._quote(place, "File details", file.details) for file in content.live_files if file.details]
        return replace(self.with_text(event, "\n".join(own_texts)), quoted=tuple(quoted))

    def deleted_files(self, place: str, raw: Json, before: Json | None = None) -> MessageDeletion | None:
        """Report the files that a message has lost: its tombstones, and the files that only `before` has."""
        current = _Content.parse(_Message.model_validate(raw))
        previous = _Content.parse(_Message.model_validate(before or raw))
        remaining = [file.attachment() for file in current.live_files]
        remaining_ids = {file.id for file in remaining}
        all_ids = dict.fromkeys(file.id for file in (*previous.files, *current.files))
        deleted = tuple(file_id for file_id in all_ids if file_id not in remaining_ids)
        if not deleted:
            return None
        return replace(self.deletion(place, raw), files=deleted, files_left=tuple(file.name for file in remaining))

    def deletion(self, place: str, raw: Json) -> MessageDeletion:
        message = _Message.model_validate(raw)
        sender = f"slack:{message.user or message.bot_id}"
        return MessageDeletion(place=place, thread=self.thread_of(place, raw), message=message.ts, sender=sender)

    def thread_of(self, place: str, raw: Json) -> str:
        """Return where the bot answers: in the message's thread, in a new thread under it, or at the top of a DM."""
        if raw.get("thread_ts") and raw["thread_ts"] != raw["ts"]:
            return str(raw["thread_ts"])
        return "" if is_direct(place) and not self.agent_pane else str(raw["ts"])

    def with_text(self, event: Inbound, text: str) -> Inbound:
        """Return the event with this `mrkdwn` as its text, and with the people and places that the text mentions."""
        people = dict.fromkeys(f"slack:{user}" for user in mrkdwn.PERSON.findall(text) if user != self.me)
        places = dict.fromkeys(mrkdwn.UNNAMED_PLACE.findall(text))
        return replace(event, text=mrkdwn.to_markdown(text, self.me), people=tuple(people), places=tuple(places))

    def _quote(self, place: str, author: str, text: str) -> Inbound:
        quote = Inbound(place=place, thread="", message="", sender="", text="", from_bot=True, alias=author)
        return self.with_text(quote, text)

    async def _is_from_bot(self, message: _Message, *, is_for_bot: bool) -> bool:
        """Return whether a bot wrote the message.

        A message that a person posts through an app has a `bot_id` too, so the account has to be looked up. If that
        fails for a message to the bot, `Unreachable` is raised, and Slack sends the event again.
        """
        if message.user in _SLACK_SYSTEM_USERS:
            return True
        if not message.bot_id:
            return False
        app_user = (message.bot_profile or {}).get("user_id")
        if message.subtype == "bot_message" or not message.user or message.user in (self.me, app_user):
            return True
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                return not await self.lookup.is_person(message.user)
        except (RateLimited, Unreachable, TimeoutError) as error:
            if is_for_bot:
                raise Unreachable(f"can't look the sender up ({error or 'no answer in time'})") from None
            return True


def _other_author(attachment: Json, *, from_bot: bool) -> str:
    """Return whose words an attachment holds. Empty if they are the sender's own, as in an alert or a pasted table."""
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
