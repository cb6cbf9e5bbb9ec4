"""Small helpers that make text from people, tools and models safe to show: escaping, code blocks and single lines."""

import re


def escape_markdown(text: str) -> str:
    """Escape plain text so that it shows literally inside Markdown."""
    return re.sub(r"([\\`*_\[\]~|])", r"\\\1", text)


def code_block(text: str, language: str = "") -> str:
    """Wrap a text in a Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def strip_sign_in_tokens(text: str) -> str:
    """Remove the tokens from the bot's own sign-in links, which text that is read back from a platform may contain."""
    return re.sub(r"(/login|/oauth/[\w-]+/start)\?token=[\w-]+", r"\1", text)


def one_line(text: str, max_chars: int) -> str:
    """Collapse a text into one printable line, and cut it to this length."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    line = " ".join(printable.split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def without_warning_sign(text: str) -> str:
    """Return a failed turn's or run's result without its leading sign, if it has one, for use within a sentence."""
    return text.removeprefix("⚠️ ")


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty with blank lines."""
    return "\n\n".join(filter(None, texts))
