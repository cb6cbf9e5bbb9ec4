"""Holds back the end of a streamed text while it is half-written Markdown, such as an unclosed link.

The text that is let through only ever grows, so it also suits a platform that can only append.
"""

import re

MAX_HOLD_CHARS = 400
"""A Markdown delimiter that is still open after this many characters was probably meant literally."""

_FENCE = re.compile(r"^[ \t>]*(?:[-*+] +|\d+[.)] +)?(`{3,}(?=[^`\n]*$)|~{3,})(.*)\n", re.MULTILINE)
_ONLY_MARKS = re.compile(r"[\s>#*+=_`~-]*(\d+[.)]?\s*)?(\[[ xX]?\]?\s*)?|[\s>*+-]*(```|~~~).*")
_TABLE_ROW = re.compile(r"\s*\|")
_TOKEN = re.compile(
    r"""\\.
    | (?P<code>`+)(?!`).*?(?<!`)(?P=code)(?!`|\Z)
    | !?\[[^\]]*\](?:\((?:[^()]|\([^()]*\))*\)|(?=[^(]))
    | (?P<open>`|!?\[|<[^\s<>]*\Z|https?://\S{0,400}\Z|[\\!]\Z|&\#?\w*\Z)
    | https?://[^\s*~]+
    | (?P<run>\*+|_+|~+)
    """,
    re.VERBOSE,
)


def stable_prefix(text: str) -> str:
    """Return the longest prefix of `text` that will render the same however the text continues."""
    start = text.rfind("\n") + 1
    lines, last = text[:start], text[start:]
    if _ends_in_code_block(lines):
        return (lines if re.fullmatch(r"[\s>`~]*", last) else text).rstrip("\n")
    if _TABLE_ROW.match(last) or _ONLY_MARKS.fullmatch(last):
        last = ""
    else:
        end = _first_open_delimiter(last)
        if len(last) - end <= MAX_HOLD_CHARS:
            last = "" if _ONLY_MARKS.fullmatch(last[:end]) else last[:end]
    if not last:
        # A table's header renders as a plain row of pipes until the line under it has arrived.
        before, header, _ = ["", "", *lines.rsplit("\n", 3)][-3:]
        if _TABLE_ROW.match(header) and not _TABLE_ROW.match(before):
            lines = lines[: -len(header) - 1]
    return (lines + last).rstrip()


def _ends_in_code_block(lines: str) -> bool:
    opened = ""
    for fence in _FENCE.finditer(lines):
        if not opened:
            opened = fence[1]
        elif fence[1].startswith(opened) and not fence[2].strip():
            opened = ""
    return bool(opened)


def _first_open_delimiter(line: str) -> int:
    """Return the position of the first delimiter that is not closed yet, or else the length of the line."""
    opened: list[tuple[str, int]] = []
    end = len(line)
    for token in _TOKEN.finditer(line):
        if token["open"]:
            end = token.start()
            break
        run = token["run"]
        if not run:
            continue
        opened = [(mark, position) for mark, position in opened if token.start() - position <= MAX_HOLD_CHARS]
        before = line[token.start() - 1 : token.start()] or " "
        after = line[token.end() : token.end() + 1]
        if not after:
            end = token.start()  # The run of delimiters may still grow.
        elif run == "~" or len(run) > 3 or (run[0] == "_" and before.isalnum() and after.isalnum()):
            continue
        elif not before.isspace() and any(mark == run[0] for mark, _ in opened):
            for _ in run:
                same = [(mark, position) for mark, position in opened if mark == run[0]]
                if same:
                    opened.remove(same[-1])
        elif not after.isspace():
            opened += [(run[0], token.start())] * len(run)
    return opened[0][1] if opened else end
