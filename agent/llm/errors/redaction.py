"""Removes quotations of the conversation from a server's error message, so that the message can be logged."""

import re

from agent.llm.base import ModelRequest

_QUOTATION_WORDS = 3
"""This many words in a row from the conversation are a quotation. So is a whole text with fewer words."""
_WORD_OR_ESCAPE = re.compile(r"\\[nrt]|\\u[0-9a-f]{4}|(\w+)")


def redact_conversation(message: str, request: ModelRequest) -> str:
    """Return the message with `[…]` in place of each stretch that quotes the request's conversation."""
    words = [match for match in _WORD_OR_ESCAPE.finditer(message) if match[1]]
    if not words:
        return message
    quoted = _find_quoted_positions([word[1] for word in words], _conversation_texts(request))
    for position in sorted(quoted, reverse=True):
        rest = message[words[position].end() :]
        if position - 1 in quoted:
            message = message[: words[position - 1].end()] + rest
        else:
            message = message[: words[position].start()] + "[…]" + rest
    return message


def _conversation_texts(request: ModelRequest) -> list[str]:
    texts = [request.lead, *(entry.message.text for entry in request.history)]
    texts += [file.excerpt for entry in request.history for file in entry.message.files]
    texts += [text for entry in request.history for call in entry.calls for text in (call.arguments, call.result)]
    return texts


def _find_quoted_positions(words: list[str], texts: list[str]) -> set[int]:
    """Return the positions in `words` that belong to a quotation of any of the texts."""
    words_by_text = [re.findall(r"\w+", text) for text in texts]
    conversation = f" {' '.join(word for text_words in words_by_text for word in text_words)} "
    short_texts = {tuple(text_words) for text_words in words_by_text if len(text_words) < _QUOTATION_WORDS}
    quoted: set[int] = set()
    for start in range(len(words)):
        for size in range(1, _QUOTATION_WORDS + 1):
            run = tuple(words[start : start + size])
            if run in short_texts or (len(run) == _QUOTATION_WORDS and f" {' '.join(run)} " in conversation):
                quoted.update(range(start, start + len(run)))
    return quoted
