"""Parses Markdown, and gives each heading the anchor that GitHub would give it."""

import re
import unicodedata
from collections import Counter

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from bot.features.knowledge.chunker import DocumentHeading, DocumentParts

_BLOCK_PARSER = MarkdownIt().enable("table").disable("inline")
_INLINE_PARSER = MarkdownIt().enable("strikethrough")
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n((?:\S.{0,10000}?\n)??)(?:\1|\.\.\.)[ \t]*(?:\n|$)", re.DOTALL)
_FIELD = re.compile(r"(?m)^[\w-]+ *[:=]")
_COMMENT = re.compile(r"\s*<!--((?!-->).)*-->\s*", re.DOTALL)
_EXPLICIT_ANCHOR = re.compile(r"\{:? *#([^\s{}]+)[^{}]*\}$")


def read(text: str) -> DocumentParts:
    """Yield the top-level headings, and the source text between them without comments and front matter."""
    front_matter = _FRONT_MATTER.match(text)
    if front_matter and (not front_matter[2] or _FIELD.search(front_matter[2])):
        yield DocumentHeading(0, _front_matter_title(front_matter[2]))
        text = text[front_matter.end() :]
    lines = text.split("\n")
    tokens = _BLOCK_PARSER.parse(text)
    slug_counts = Counter[str]()
    next_line = 0
    for number, token in enumerate(tokens):
        is_heading = token.type == "heading_open"
        if token.map and not token.level and (is_heading or _is_comment(token)):
            yield "\n".join(lines[next_line : token.map[0]])
            next_line = token.map[1]
            if is_heading:
                yield _read_heading(int(token.tag[1]), tokens[number + 1].content[:1000], slug_counts)
    yield "\n".join(lines[next_line:])


def _is_comment(token: Token) -> bool:
    return token.type == "html_block" and bool(_COMMENT.fullmatch(token.content))


def _front_matter_title(front_matter: str) -> str:
    field = re.search(r"(?m)^title *[:=] *(.{1,500})", front_matter)
    if not field:
        return ""
    try:
        title = yaml.load(field[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return field[1]
    return title if isinstance(title, str) else field[1]


def _read_heading(level: int, source: str, slug_counts: Counter[str]) -> DocumentHeading:
    """Return the heading, and count its slug, since a repeated slug gets a number."""
    inline_tokens = _INLINE_PARSER.parseInline(_EXPLICIT_ANCHOR.sub("", source))[0].children or []
    title = "".join(map(_visible_text, inline_tokens)).strip()
    slug = "".join(filter(_is_slug_character, title.lower().replace(" ", "-")))
    earlier_uses = slug_counts[slug]
    slug_counts[slug] += 1
    if explicit := _EXPLICIT_ANCHOR.search(source):
        return DocumentHeading(level, title, explicit[1])
    return DocumentHeading(level, title, f"{slug}-{earlier_uses}" if earlier_uses else slug)


def _visible_text(token: Token) -> str:
    if token.type == "softbreak":
        return " "
    return token.content if token.type in ("text", "code_inline") else ""


def _is_slug_character(character: str) -> bool:
    return character in "-_" or unicodedata.category(character)[0] in "LMN"
