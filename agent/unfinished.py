"""Holds back the end of a streamed text for as long as it is half-written Markdown.

What is let through only ever grows, so it also suits a platform that can only append.
"""

import re

LONGEST_HOLD = 400
"""A mark that has stayed open for this many characters was probably meant literally."""

_FENCE = re.compile(r"^[ \t>]*(?:[-*+] +|\d+[.)] +)?(`{3,}(?=[^`\n]*$)|~{3,})(.*)\n", re.MULTILINE)
_ONLY_MARKS = re.compile(r"[\s>#*+=_`~-]*(\d+[.)]?\s*)?(\[[ xX]?\]?\s*)?|[\s>*+-]*(```|~~~).*")
_ROW = re.compile(r"\s*\|")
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


def settled(text: str) -> str:
    """The longest beginning of `text` that will look the same however it goes on."""
    start = text.rfind("\n") + 1
    lines, last = text[:start], text[start:]
    if _in_code(lines):
        return (lines if re.fullmatch(r"[\s>`~]*", last) else text).rstrip("\n")
    if _ROW.match(last) or _ONLY_MARKS.fullmatch(last):
        last = ""
    elif len(last) - (end := _first_open(last)) <= LONGEST_HOLD:
        last = "" if _ONLY_MARKS.fullmatch(last[:end]) else last[:end]
    if not last:
        # A table's header is only a row of pipes until the line under it has come.
        before, header, _ = ["", "", *lines.rsplit("\n", 3)][-3:]
        if _ROW.match(header) and not _ROW.match(before):
            lines = lines[: -len(header) - 1]
    return (lines + last).rstrip()


def _in_code(lines: str) -> bool:
    opened = ""
    for fence in _FENCE.finditer(lines):
        if not opened:
            opened = fence[1]
        elif fence[1].startswith(opened) and not fence[2].strip():
            opened = ""
    return bool(opened)


def _first_open(line: str) -> int:
    """Where the first mark stands that nothing has closed yet, or else the line's end."""
    opened: list[tuple[str, int]] = []
    end = len(line)
    for token in _TOKEN.finditer(line):
        if token["open"]:
            end = token.start()
            break
        if not (run := token["run"]):
            continue
        opened = [each for each in opened if token.start() - each[1] <= LONGEST_HOLD]
        before, after = line[token.start() - 1 : token.start()] or " ", line[token.end() : token.end() + 1]
        if not after:
            end = token.start()  # The run may still grow.
        elif run == "~" or len(run) > 3 or (run[0] == "_" and before.isalnum() and after.isalnum()):
            continue
        elif not before.isspace() and any(mark == run[0] for mark, _ in opened):
            for _ in run:
                if same := [each for each in opened if each[0] == run[0]]:
                    opened.remove(same[-1])
        elif not after.isspace():
            opened += [(run[0], token.start())] * len(run)
    return opened[0][1] if opened else end
