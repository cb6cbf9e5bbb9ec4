"""Markdown as HTML that can run no script and load no image."""

from markdown_it import MarkdownIt

# With `html` off every tag in the text is escaped, and with no `image` rule a picture is only a link.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)


def to_html(text: str) -> str:
    return str(_MARKDOWN.render(text)).strip()
