"""Slack's `mrkdwn` text: its tokens for people, places and links, and its form as Markdown."""

import re

PERSON = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
UNNAMED_PLACE = re.compile(r"<#(\w+)\|?>")
TOKEN = re.compile(r"<((?:[@#!]|[A-Za-z][\w+.-]*:)[^<>]*)>")
_CODE = re.compile(r"```.*?```|(?<![\w`])`[^`\n]+`", re.DOTALL)


def mentions(text: str, user: str) -> bool:
    """Whether the text mentions this user outside code."""
    return user in PERSON.findall(_CODE.sub(" ", text))


def escape(literal: str) -> str:
    return literal.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def plain(text: str, me: str) -> str:
    """The text as its author typed it, without a mention of the bot at either end."""

    def token(match: re.Match[str]) -> str:
        target, _, label = match[1].partition("|")
        if target.startswith("@"):
            return "@Threadhand" if target == f"@{me}" else target
        if target.startswith("!date"):
            link = "".join(target.split("^")[3:4])
            return f"[{label}]({link})" if link else label
        if target.startswith(("#", "!")):
            return ("#" if target.startswith("#") else "@") + (label.lstrip("@") or target[1:])
        if label and re.sub(r"\A(https?://|mailto:|tel:)", "", target) == label:
            return label  # Slack made the link of what was typed.
        return f"[{label}]({target})" if label and label != target else target

    mention = rf"<@{re.escape(me)}(?:\|[^<>]*)?>"
    return unescape(TOKEN.sub(token, re.sub(rf"^{mention}[:,]?|{mention}$", "", text.strip()))).strip()
