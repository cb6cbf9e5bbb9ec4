"""Keeps thoughts, chat template tokens and tool calls out of an answer's text, wherever its chunks happen to end."""

import re
from collections.abc import Collection

from agent.llm.base import TextSink
from agent.llm.streaming import markers
from agent.llm.streaming.code_tracker import MarkdownCodeTracker

_CLOSING_BY_OPENING = markers.THOUGHTS | markers.LEADING_THOUGHTS
_MARKERS_LONGEST_FIRST = sorted(
    {
        *_CLOSING_BY_OPENING,
        *_CLOSING_BY_OPENING.values(),
        *markers.WRAPPERS,
        *markers.WRAPPERS_AFTER_THOUGHTS,
        *markers.TOOL_CALLS,
        *markers.UNMARKED_TOOL_CALLS,
    },
    key=len,
    reverse=True,
)
_MARKER = re.compile("|".join(map(re.escape, _MARKERS_LONGEST_FIRST)), re.IGNORECASE | re.ASCII)
_MARKER_FIRST_CHARACTER = re.compile(f"[{re.escape(''.join({marker[0] for marker in _MARKERS_LONGEST_FIRST}))}]")
_MARKER_PREFIXES = {marker[:size] for marker in _MARKERS_LONGEST_FIRST for size in range(1, len(marker))}
_CHARACTERS_BEFORE_A_WORD = " \"'“(*"
_CHARACTERS_AFTER_A_WORD = " \"'”)*,.;:?"
_GPT_OSS_THOUGHT_WITHOUT_TOKENS = re.compile(r"\Aanalysis.*?assistantfinal", re.DOTALL)
"""What is left of a thought of gpt-oss when a server removes only the special tokens."""


class ModelMarkupFilter:
    """Removes the markers in `markers.py` from streamed text, with the thoughts and tool calls that they mark.

    The rest of the text goes to a `TextSink`. Text that may be the start of a marker is held back until more has come.
    A marker inside Markdown code is ordinary text.
    """

    def __init__(self, sink: TextSink, tool_names: Collection[str], *, begins_in_thought: bool) -> None:
        """With `begins_in_thought`, nothing goes to the sink before the closing marker of a thought."""
        self.found_unopened_thought = False
        """True if a thought had only its closing marker."""
        self.found_tool_call = False
        """True if the text had a tool call. Everything from that call on is dropped."""
        self._sink = sink
        self._tool_names = tool_names
        self._may_stream = not begins_in_thought
        self._answer: list[str] = []
        self._code = MarkdownCodeTracker()
        self._at_start = True
        """True while the answer has nothing but white space."""
        self._had_thought = False
        self._held_back = ""
        self._awaited_closing = ""
        """The marker that ends the current thought. It is empty outside a thought."""
        self._thought: list[str] = []
        self._end_tokens = list(markers.END_TOKENS)

    def add(self, text: str) -> None:
        self._scan(text, final=False)

    def finish(self) -> str:
        """Return the whole answer. A thought that never ends is dropped, unless it began in mid-answer."""
        self._scan("", final=True)
        text = "".join(self._answer)
        if self._awaited_closing and not self._at_start:
            text += "".join(self._thought)
        while token := self._end_token_of(text):
            text = text.rstrip()[: -len(token)].rstrip()
        return _GPT_OSS_THOUGHT_WITHOUT_TOKENS.sub("", text)

    def _end_token_of(self, text: str) -> str | None:
        text = text.rstrip().lower()
        return next((token for token in self._end_tokens if text.endswith(token)), None)

    def _scan(self, text: str, *, final: bool) -> None:
        text = self._held_back + text
        self._held_back = ""
        position = 0
        while position < len(text) and not self.found_tool_call:
            candidate = _MARKER_FIRST_CHARACTER.search(text, position)
            start = candidate.start() if candidate else len(text)
            self._emit(text[position:start])
            if not candidate:
                return
            lookahead = text[start : start + markers.LOOKAHEAD_CHARS]
            match = _MARKER.match(lookahead)
            marker = match[0].lower() if match else ""
            if not final and self._needs_more_text(marker, lookahead):
                self._held_back = text[start:]
                return
            if marker and self._handle_marker(marker, lookahead):
                position = start + len(marker)
            else:
                self._emit(text[start])
                position = start + 1

    def _needs_more_text(self, marker: str, lookahead: str) -> bool:
        """Whether it is too early to tell what the text at this point means."""
        if self._may_begin_tool_call(marker) and len(lookahead) < markers.LOOKAHEAD_CHARS:
            return True
        if marker in markers.THOUGHTS.values() and len(lookahead) == len(marker):
            return True  # The next character shows whether the closing marker is only mentioned in a sentence.
        return lookahead.lower() in _MARKER_PREFIXES

    def _may_begin_tool_call(self, marker: str) -> bool:
        if not self._tool_names or self._code.in_code or self._awaited_closing:
            return False
        if marker == "{":
            return self._code.at_line_start
        return marker in markers.TOOL_CALLS or (self._at_start and marker in markers.UNMARKED_TOOL_CALLS)

    def _handle_marker(self, marker: str, lookahead: str) -> bool:
        """Act on a marker. Returns False if the marker is ordinary text at this point."""
        if self._awaited_closing:
            if marker != self._awaited_closing:
                return False
            self._end_thought()
        elif self._code.in_code:
            return False
        elif self._may_begin_tool_call(marker) and markers.is_tool_call(marker, lookahead, self._tool_names):
            self.found_tool_call = True
        elif self._opens_thought(marker):
            self._awaited_closing = _CLOSING_BY_OPENING[marker]
            self._thought = [lookahead[: len(marker)]]
        elif self._at_start and self._had_thought and marker in markers.WRAPPERS_AFTER_THOUGHTS:
            self._end_tokens.append(markers.WRAPPERS_AFTER_THOUGHTS[marker])
        elif self._closes_unopened_thought(marker, lookahead[len(marker) : len(marker) + 1]):
            self.found_unopened_thought |= not self._at_start
            self._at_start = True
            self._code = MarkdownCodeTracker()
            self._end_thought()
        else:
            return self._at_start and marker in markers.WRAPPERS
        return True

    def _opens_thought(self, marker: str) -> bool:
        if self._at_start and marker in _CLOSING_BY_OPENING:
            return True
        return self._code.at_line_start and marker in markers.THOUGHTS

    def _closes_unopened_thought(self, marker: str, next_character: str) -> bool:
        """Whether the marker shows that all the text so far was a thought.

        It does not if the model only talks about the marker: within a sentence, or after the matching opening marker.
        """
        opening = next((opening for opening, closing in markers.THOUGHTS.items() if closing == marker), None)
        if not opening:
            return False
        if self._at_start:
            return True
        in_sentence = self._answer[-1][-1] in _CHARACTERS_BEFORE_A_WORD and next_character in _CHARACTERS_AFTER_A_WORD
        return not (self._had_thought or in_sentence) and opening not in "".join(self._answer).lower()

    def _end_thought(self) -> None:
        if self._at_start and self._answer:
            self._answer.clear()
            self._sink.clear()
        self._awaited_closing = ""
        self._had_thought = True
        self._may_stream = True

    def _emit(self, text: str) -> None:
        """Add ordinary text to the current thought, or else to the answer."""
        if self._awaited_closing:
            self._thought.append(text)
            return
        if self._at_start and self._had_thought:
            text = text.lstrip()
        if not text:
            return
        self._answer.append(text)
        self._code.add(text)
        self._at_start &= text.isspace()
        if self._may_stream and not self._at_start:
            self._sink.add(text)
