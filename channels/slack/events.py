"""Turns Slack's events, slash commands and clicks into the contract's types."""

import re
from typing import Any, Literal

from pydantic import BaseModel

from channels.contract import Decision, Event, Inbound

# Any other subtype is an edit, a deletion or a notice such as a join.
_SAID = (None, "bot_message", "file_share", "thread_broadcast", "me_message")


class _Id(BaseModel):
    id: str


class _Message(BaseModel):
    channel: str
    ts: str
    thread_ts: str | None = None
    channel_type: str | None = None
    user: str | None = None
    bot_id: str | None = None
    text: str | None = None
    files: list[Any] = []


class _Slash(BaseModel):
    channel_id: str
    user_id: str
    trigger_id: str
    response_url: str
    text: str = ""


class _Action(BaseModel):
    action_id: Literal["approve", "session", "deny"]
    value: str
    action_ts: str


class _Container(BaseModel):
    thread_ts: str | None = None


class _Click(BaseModel):
    user: _Id
    channel: _Id
    container: _Container = _Container()
    message: _Container = _Container()
    actions: tuple[_Action]


def normalise(body: dict[str, Any], me: str) -> Event | None:
    """None for what is of no interest. Raises ValueError for what is malformed."""
    match body:
        case {"type": "event_callback", "event": {"type": "message" | "app_mention"} as event}:
            return _message(_Message.model_validate(event), me) if event.get("subtype") in _SAID else None
        case {"type": "block_actions"}:
            click = _Click.model_validate(body)
            [action], person = click.actions, click.user.id
            thread = click.container.thread_ts or click.message.thread_ts or ""
            message = f"{action.action_ts}/{person}"
            return Decision(click.channel.id, thread, message, f"slack:{person}", action.value, action.action_id)
        case {"command": _}:
            slash = _Slash.model_validate(body)
            text, person = _plain(slash.text, me), f"slack:{slash.user_id}"
            return Inbound(
                slash.channel_id,
                "",
                slash.trigger_id,
                person,
                text,
                mentioned=True,
                slash=True,
                handle=slash.response_url,
            )
    return None


def _message(message: _Message, me: str) -> Inbound | None:
    sender = message.user or message.bot_id
    if not sender or sender == me:
        return None
    direct = message.channel_type == "im" or message.channel.startswith("D")
    text = _plain(message.text or "", me)
    if message.files:
        text = f"{text}\n[A file is attached, which you can't read.]".strip()
    return Inbound(
        place=message.channel,
        thread=message.thread_ts or ("" if direct else message.ts),
        message=message.ts,
        sender=f"slack:{sender}",
        text=text,
        # Judged by the text, so that a mention's two events agree.
        mentioned=bool(re.search(rf"<@{re.escape(me)}[>|]", message.text or "")),
        direct=direct,
        from_bot=bool(message.bot_id) or sender == "USLACKBOT",
    )


def _plain(text: str, me: str) -> str:
    """The text as its author typed it, without a mention of the bot at either end."""

    def token(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target.startswith(("@", "#", "!")):
            name = "Threadhand" if target == f"@{me}" else label.lstrip("@") or target[1:]
            return ("#" if target.startswith("#") else "@") + name
        return target if not label else label if target.endswith(label) else f"[{label}]({target})"

    mention = rf"<@{re.escape(me)}(?:\|[^<>]*)?>"
    text = re.sub(r"<([^<>]+)>", token, re.sub(rf"^{mention}[:,]?|{mention}$", "", text.strip()))
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
