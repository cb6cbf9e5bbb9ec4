"""Keeps thoughts, template tokens and tool calls out of an answer's text, wherever the chunks happen to end."""

import re
from collections.abc import Collection

from agent.models import marks
from agent.models.code_tracker import CodeTracker
from agent.models.contract import Deltas

_OPENINGS = marks.THOUGHTS | marks.LEADING_THOUGHTS
_ALL = sorted(
    {
        *_OPENINGS,
        *_OPENINGS.values(),
        *marks.WRAPPERS,
        *marks.WRAPPERS_AFTER_THOUGHTS,
        *marks.CALLS,
        *marks.UNMARKED_CALLS,
    },
    key=len,
    reverse=True,
)
_MARK = re.compile("|".join(map(re.escape, _ALL)), re.IGNORECASE | re.ASCII)
_FIRST_CHARACTER = re.compile(f"[{re.escape(''.join({mark[0] for mark in _ALL}))}]")
_BEGINNINGS = {mark[:size] for mark in _ALL for size in range(1, len(mark))}
_BEFORE_A_WORD, _AFTER_A_WORD = " \"'“(*", " \"'”)*,.;:?"
_CHANNELS_WITHOUT_TOKENS = re.compile(r"\Aanalysis.*?assistantfinal", re.DOTALL)
"""What is left of gpt-oss's marks where a server removes only the special tokens."""


class TextFilter:
    """Passes the rest of the text on to `deltas`. A mark inside code is ordinary text."""

    def __init__(self, deltas: Deltas, tools: Collection[str], *, begins_in_thought: bool) -> None:
        """With `begins_in_thought`, nothing is passed on before the closing mark of a thought."""
        self.met_stray_closing = False
        """Whether a thought had only its closing mark."""
        self.met_call = False
        self._deltas = deltas
        self._tools = tools
        self._streams = not begins_in_thought
        self._said: list[str] = []
        self._position = CodeTracker()
        self._at_start = True
        self._has_thought = False
        self._unread = ""
        self._closing = ""
        """The mark that ends the thought that is being skipped."""
        self._thought: list[str] = []
        self._ends = list(marks.ENDS)

    def add(self, text: str) -> None:
        self._read(text, final=False)

    def finish(self) -> str:
        """The whole answer. A thought that never ends is no answer, unless it began in mid-answer."""
        self._read("", final=True)
        text = "".join(self._said + (self._thought if self._closing and not self._at_start else []))
        while end := next((each for each in self._ends if text.rstrip().lower().endswith(each)), None):
            text = text.rstrip()[: -len(end)].rstrip()
        return _CHANNELS_WITHOUT_TOKENS.sub("", text)

    def _read(self, text: str, *, final: bool) -> None:
        text, self._unread, position = self._unread + text, "", 0
        while position < len(text) and not self.met_call:
            found = _FIRST_CHARACTER.search(text, position)
            start = found.start() if found else len(text)
            self._take(text[position:start])
            if not found:
                return
            ahead = text[start : start + marks.CALL_HEAD_CHARS]
            mark = match[0].lower() if (match := _MARK.match(ahead)) else ""
            undecided = self._may_be_call(mark) and len(ahead) < marks.CALL_HEAD_CHARS
            undecided |= mark in marks.THOUGHTS.values() and len(ahead) == len(mark)
            if not final and (undecided or ahead.lower() in _BEGINNINGS):
                self._unread = text[start:]
                return
            if mark and self._act_on(mark, ahead):
                position = start + len(mark)
            else:
                self._take(text[start])
                position = start + 1

    def _may_be_call(self, mark: str) -> bool:
        if not self._tools or self._position.in_code or self._closing:
            return False
        unmarked = self._position.at_line_start if mark == "{" else self._at_start and mark in marks.UNMARKED_CALLS
        return unmarked or mark in marks.CALLS

    def _act_on(self, mark: str, ahead: str) -> bool:
        """False if the mark is ordinary text at this point."""
        if self._closing:
            if mark != self._closing:
                return False
            self._end_thought()
        elif self._position.in_code:
            return False
        elif self._may_be_call(mark) and marks.is_call(mark, ahead, self._tools):
            self.met_call = True
        elif (self._at_start and mark in _OPENINGS) or (self._position.at_line_start and mark in marks.THOUGHTS):
            self._closing, self._thought = _OPENINGS[mark], [ahead[: len(mark)]]
        elif self._at_start and self._has_thought and mark in marks.WRAPPERS_AFTER_THOUGHTS:
            self._ends.append(marks.WRAPPERS_AFTER_THOUGHTS[mark])
        elif self._closes_unopened_thought(mark, ahead[len(mark) : len(mark) + 1]):
            self.met_stray_closing |= not self._at_start
            self._at_start, self._position = True, CodeTracker()
            self._end_thought()
        else:
            return self._at_start and mark in marks.WRAPPERS
        return True

    def _closes_unopened_thought(self, mark: str, following: str) -> bool:
        """Not if the mark is only being talked about: in a sentence, or after its opening mark in the text."""
        opening = next((opening for opening, closing in marks.THOUGHTS.items() if closing == mark), None)
        if not opening or self._at_start:
            return bool(opening)
        in_sentence = self._said[-1][-1] in _BEFORE_A_WORD and following in _AFTER_A_WORD
        return not (self._has_thought or in_sentence) and opening not in "".join(self._said).lower()

    def _end_thought(self) -> None:
        if self._at_start and self._said:
            self._said.clear()
            self._deltas.clear()
        self._closing, self._has_thought, self._streams = "", True, True

    def _take(self, text: str) -> None:
        if self._closing:
            self._thought.append(text)
            return
        if not (text := text.lstrip() if self._at_start and self._has_thought else text):
            return
        self._said.append(text)
        self._position.add(text)
        self._at_start &= text.isspace()
        if self._streams and not self._at_start:
            self._deltas.add(text)
