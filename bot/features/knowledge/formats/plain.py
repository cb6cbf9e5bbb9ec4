"""Parses plain text, in which a heading is a line that is underlined or that begins with `#`."""

import re

from bot.features.knowledge.chunker import DocumentHeading, DocumentParts

_HEADING = re.compile(
    r"(?:\A\s*|(?<=\n\n))"
    r"(?:(?:[=~^*-]{3,} *\n *)?(?P<underlined>\w.{0,199})\n(?P<mark>[=~^*-])(?P=mark){2,} *$"
    r"|(?P<hashes>#{1,6}) +(?P<marked>\S.{0,199})(?=\n\n))",
    re.MULTILINE,
)


def read(text: str) -> DocumentParts:
    """Yield the headings and the text between them. Each new style of underline is one level deeper."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # A terminal's colour codes would stick to the words.
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    level_by_underline: dict[str, int] = {}
    position = 0
    for match in _HEADING.finditer(text):
        yield text[position : match.start()]
        if match["hashes"]:
            yield DocumentHeading(len(match["hashes"]), match["marked"])
        else:
            level = level_by_underline.setdefault(match["mark"], len(level_by_underline) + 1)
            yield DocumentHeading(level, match["underlined"])
        position = match.end()
    yield text[position:]
