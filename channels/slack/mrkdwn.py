"""Slack's `mrkdwn` text: its tokens for people, places and links, and its form as Markdown."""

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
    """Whether the text mentions this user outside code. Backticks pair from left to right."""
    for line in _CODE_BLOCK.sub(" ", text).split("\n"):
        # Where one backtick has no partner, it is most likely one that stands alone or for an apostrophe.
        paired = _STRAY_BACKTICK.sub(" ", line, count=1) if line.count("`") % 2 else line
        if user in PERSON.findall(_CODE_SPAN.sub(" ", paired)):
            return True
    return False


def escape_brackets(text: str) -> str:
    """For text that Slack does not escape: a `<` stays text unless it begins a mention or a link."""
    return _BRACKET.sub(lambda found: found[1] or "&lt;", text)


def escape(literal: str) -> str:
    return literal.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def to_markdown(text: str, me: str) -> str:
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
