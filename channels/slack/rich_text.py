"""Renders Markdown as a `rich_text` block, in which Slack shows every character as it is and interprets no token."""

import re

from markdown_it.token import Token

from channels.formatting.code_spans import PARSER
from channels.slack.api import Json

_STYLES = {"strong": "bold", "em": "italic", "s": "strike"}


def render_block(markdown: str) -> Json:
    """Render Markdown with its code, emphasis and links. Lists, quotes and tables become lines of text."""
    parts: list[Json] = []
    runs: list[Json] = []
    prefix = ""
    list_depth = quote_depth = 0
    for token in PARSER.parse(markdown):
        match token.type:
            case "fence" | "code_block":
                code = _text_run(token.content.removesuffix("\n") or " ")
                parts.append({"type": "rich_text_preformatted", "elements": _split_at_tokens([code])})
            case "bullet_list_open" | "ordered_list_open" | "bullet_list_close" | "ordered_list_close":
                list_depth += token.nesting
            case "blockquote_open" | "blockquote_close":
                quote_depth += token.nesting
            case "list_item_open":
                prefix = "    " * (list_depth - 1) + (f"{token.info}. " if token.info else "• ")
            case "th_close" | "td_close":
                prefix = " | "
            case "inline":
                runs += [
                    _text_run(prefix if runs else "> " * quote_depth + prefix),
                    *_inline_runs(token.children or []),
                ]
            case "paragraph_close" | "heading_close" | "tr_close":
                if shown := [run for run in runs if run["text"]]:
                    parts.append({"type": "rich_text_section", "elements": _split_at_tokens(shown)})
                runs = []
                prefix = ""
    return {"type": "rich_text", "elements": parts}


def _inline_runs(tokens: list[Token]) -> list[Json]:
    runs: list[Json] = []
    styles: dict[str, bool] = {}
    url = ""
    for token in tokens:
        if token.type in ("link_open", "link_close"):
            url = str(token.attrs.get("href", ""))
        elif token.nesting:
            styles[_STYLES[token.tag]] = token.nesting > 0
        else:
            run = _text_run("\n" if token.type.endswith("break") else token.content)
            if address := url or token.attrs.get("src"):
                run = {"type": "link", "url": address, "text": run["text"] or address}
            style = {name: True for name, on in (styles | {"code": token.type == "code_inline"}).items() if on}
            runs.append(run | {"style": style} if style else run)
    return runs


def _split_at_tokens(runs: list[Json]) -> list[Json]:
    """Split the runs after each `<` that begins a token, so that no run holds one, however Slack reads it."""
    return [run | {"text": part} for run in runs for part in re.split(r"(?<=<)(?=[@#!])", run["text"])]


def _text_run(text: str) -> Json:
    return {"type": "text", "text": text}
