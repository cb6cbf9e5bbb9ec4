"""Finds the arguments of a command that well-known programs run as code, or as another program.

Each constant is a regular expression for the names of programs, or for options.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

_SHELL = r"(a|ba|da|z|k|mk|c|tc|fi)?sh"
_INTERPRETER = rf"{_SHELL}|(python|pypy|perl|ruby|php|lua)[\d.]*|node(js)?|[gmn]?awk|sed|Rscript|osascript"
_WRAPPER = r"env|sudo|doas|nice|nohup|setsid|stdbuf|time|timeout|xargs|busybox"
_WITH_CODE_OPTION = r"su|runuser|flock|script|psql|mysql|mariadb|mongosh|perl[\d.]*|ruby[\d.]*|node(js)?|sed"
_CODE_OPTION = r"-[a-zA-Z]*[ceE]|--(command|eval|execute|expression)"
_JOINS_ARGUMENTS = r"ssh|watch|parallel|pwsh|sqlite3"
# For each program, the options that are followed by a value, which is not yet the script.
_OPTIONS_WITH_VALUE = {
    _SHELL: r"[-+][a-z]*[oO]|--rcfile|--init-file",
    r"(python|pypy)[\d.]*": r"-[WX]",
    r"[gmn]?awk": r"-[vF]",
    r"php[\d.]*": r"-d",
    r"node(js)?|ruby[\d.]*|perl[\d.]*": r"-[rI]|--require|--import",
    _WRAPPER: r"-[ugC]|--user",
}


def code_positions(words: Sequence[str]) -> Iterator[int]:
    """Yield the positions of the words that are run as a program or as a script."""
    yield 0
    for position, name, is_program in _program_candidates(words):
        # A word that is followed by such a flag is a program too, as in `docker exec web sh -c`.
        code_flag = r"-.*" if re.fullmatch(_SHELL, name) else _CODE_OPTION
        runs_code = is_program or re.fullmatch(code_flag, "".join(words[position + 1 : position + 2]))
        if (is_program and re.fullmatch(_WRAPPER, name)) or (runs_code and re.fullmatch(_INTERPRETER, name)):
            yield _first_operand(words, position)
        if runs_code and re.fullmatch(_WITH_CODE_OPTION, name):
            for index in range(position + 1, len(words)):
                option, equals, _ = words[index].partition("=")
                if re.fullmatch(_CODE_OPTION, option):
                    yield index if equals else index + 1


def joined_positions(words: Sequence[str]) -> Iterator[int]:
    """Yield the positions of the words that a program such as ssh joins into a script."""
    for position, name, is_program in _program_candidates(words):
        if is_program and re.fullmatch(_JOINS_ARGUMENTS, name):
            yield from range(position + 1, len(words))


def _program_candidates(words: Sequence[str]) -> Iterator[tuple[int, str, bool]]:
    """Yield each word's position, its base name, and whether it is certain to be a program.

    The first word is, and so is the word that a wrapper runs. The last word of `kubectl describe node` is not.
    """
    program = 0
    for position, name in enumerate(PurePath(word).name for word in words):
        yield position, name, position == program
        if position == program and re.fullmatch(_WRAPPER, name):
            program = _first_operand(words, position)


def _first_operand(words: Sequence[str], program: int) -> int:
    """Return the position of the first word after a program that is neither an option nor an option's value."""
    name = PurePath(words[program]).name
    option_with_value = next(
        (options for names, options in _OPTIONS_WITH_VALUE.items() if re.fullmatch(names, name)), ""
    )
    not_an_operand = r"[-+].*|[\d.]+[smhd]?|\w+=.*" if re.fullmatch(_WRAPPER, name) else r"[-+].*"
    for position in range(program + 1, len(words)):
        if not (
            re.fullmatch(not_an_operand, words[position], re.DOTALL)
            or re.fullmatch(option_with_value, words[position - 1])
        ):
            return position
    return len(words)
