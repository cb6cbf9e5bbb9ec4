"""Renders Markdown as a `rich_text` block, in which Slack shows every character as it is and reads no token."""

import re

from markdown_it.token import Token

from channels.formatting.code_spans import PARSER
from channels.slack.api import Json

_STYLES = {"strong": "bold", "em": "italic", "s": "strike"}


def render_block(markdown: str) -> Json:
    """Code, emphasis and links are kept. Lists, quotes and tables become lines of text."""
    parts: list[Json] = []
    runs: list[Json] = []
    prefix, depth, quotes = "", 0, 0
    for token in PARSER.parse(markdown):
        match token.type:
            case "fence" | "code_block":
                code = _text(token.content.removesuffix("\n") or " ")
                parts.append({"type": "rich_text_preformatted", "elements": _without_tokens([code])})
            case "bullet_list_open" | "ordered_list_open" | "bullet_list_close" | "ordered_list_close":
                depth += token.nesting
            case "blockquote_open" | "blockquote_close":
                quotes += token.nesting
            case "list_item_open":
                prefix = "    " * (depth - 1) + (f"{token.info}. " if token.info else "• ")
            case "th_close" | "td_close":
                prefix = " | "
            case "inline":
                runs += [_text(prefix if runs else "> " * quotes + prefix), *_runs(token.children or [])]
            case "paragraph_close" | "heading_close" | "tr_close":
                if shown := [each for each in runs if each["text"]]:
                    parts.append({"type": "rich_text_section", "elements": _without_tokens(shown)})
                runs, prefix = [], ""
    return {"type": "rich_text", "elements": parts}


def _runs(tokens: list[Token]) -> list[Json]:
    runs: list[Json] = []
    styles: dict[str, bool] = {}
    url = ""
    for token in tokens:
        if token.type in ("link_open", "link_close"):
            url = str(token.attrs.get("href", ""))
        elif token.nesting:
            styles[_STYLES[token.tag]] = token.nesting > 0
        else:
            run = _text("\n" if token.type.endswith("break") else token.content)
            if address := url or token.attrs.get("src"):
                run = {"type": "link", "url": address, "text": run["text"] or address}
            style = {name: True for name, on in (styles | {"code": token.type == "code_inline"}).items() if on}
            runs.append(run | {"style": style} if style else run)
    return runs


def _without_tokens(runs: list[Json]) -> list[Json]:
    """The same text, cut after each `<` that begins a token. No run then holds one, however Slack reads it."""
    return [run | {"text": each} for run in runs for each in re.split(r"(?<=<)(?=[@#!])", run["text"])]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
