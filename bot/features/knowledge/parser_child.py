"""Parses a file's bytes into chunks, with the parser for its kind.

`parse_document` calls this module on a thread for a small text, and in a child process for anything else.
"""

import re
from contextlib import suppress
from importlib import import_module

from agent.files.converter_child import UnreadableFileError
from agent.files.text_decoder import decode_text
from bot.features.knowledge import formats
from bot.features.knowledge.chunker import serialise_chunks, split_into_chunks

_DECLARED_CHARSET = re.compile(rb"""(?i)(?:charset|encoding)=["']?(?!utf|iso-8859-1\b|latin1)([\w-]+)""")


def work(data: bytes, kind: str) -> bytes | str:
    """Return the file's serialised chunks, or the reason why it has none. This is the child process's entry point."""
    try:
        if kind == "html":
            data = _apply_declared_charset(data)
        content = data if kind == "pdf" else decode_text(data)
        if content is None:
            return "it is not text"
        parser = import_module(f"{formats.__name__}.{kind}")
        chunks = split_into_chunks(parser.read(content))
        return serialise_chunks(chunks) if chunks else "it has no text"
    except UnreadableFileError as error:
        return str(error)
    except Exception:
        return "it is damaged, or too complex"


def _apply_declared_charset(page: bytes) -> bytes:
    """Convert a page from the charset that it declares to UTF-8.

    Valid UTF-8 is left alone whatever the page claims, because an editor converts a page without changing its `<meta>`.
    """
    with suppress(UnicodeDecodeError):
        return page.decode().encode()
    if declared := _DECLARED_CHARSET.search(page[:4096]):
        with suppress(LookupError, ValueError):
            return page.decode(declared[1].decode()).encode()
    return page
