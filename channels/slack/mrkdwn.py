"""Slack's `mrkdwn` text format: its tokens for people, places and links, and its conversion to Markdown."""

import re

PERSON = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
UNNAMED_PLACE = re.compile(r"<#(\w+)\|?>")
TOKEN = re.compile(r"<((?:[@#!]|[A-Za-z][\w+.-]*:)[^<>]*)>")
_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_CODE_SPAN = re.compile(r"`[^`]+`")
_STRAY_BACKTICK = re.compile(r"(?<=\w)`(?=\w)|(?<!\S)`(?!\S)")
_BRACKET = re.compile(
    r"(<(?:[@#]\w+(?:\|[^<>]*)?|(?:!(?:here|channel|everyone|subteam|date)\b|https?://|mailto:|tel:)[^<>]*)>)|<"
)


def mentions_user(text: str, user: str) -> bool:
    """Return whether the text mentions this user outside code. Backticks pair from left to right."""
    for line in _CODE_BLOCK.sub(" ", text).split("\n"):
        # If one backtick has no partner, it is most likely one that stands alone or is used as an apostrophe.
        paired = _STRAY_BACKTICK.sub(" ", line, count=1) if line.count("`") % 2 else line
        if user in PERSON.findall(_CODE_SPAN.sub(" ", paired)):
            return True
    return False


def escape_brackets(text: str) -> str:
    """Escape each `<` that does not begin a mention or a link, in text that Slack has not escaped."""
    return _BRACKET.sub(lambda match: match[1] or "&lt;", text)


def escape(literal: str) -> str:
    return literal.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def to_markdown(text: str, me: str) -> str:
    """Return the text as its author typed it, without a mention of the bot at either end."""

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
            return label  # The author typed the bare address, and Slack made it a link.
        return f"[{label}]({target})" if label and label != target else target

    mention = rf"<@{re.escape(me)}(?:\|[^<>]*)?>"
    return unescape(TOKEN.sub(token, re.sub(rf"^{mention}[:,]?|{mention}$", "", text.strip()))).strip()
