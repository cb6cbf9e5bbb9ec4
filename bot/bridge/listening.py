"""Listens to the audio in messages that are for the bot."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.files.reading import EXCERPT_CHARS
from agent.voice import Ears, Unheard
from agent.wording import escape, one_line
from storage.blobs import Blobs
from storage.records import File, Input

QUOTED_CHARS = 2000
DEAF = "I can't hear audio, so please write it out. An operator can set voice.model"
SPOKEN = "(A voice note, transcribed:) "
"""It also keeps a transcript from passing for a command."""


def quotes_of(messages: Sequence[Input]) -> list[str]:
    heard = (file for each in messages for file in each.files if _is_audio(file) and file.transcript)
    return [f"> 🎙️ {escape(one_line(each.excerpt, QUOTED_CHARS))}" for each in heard]


def as_words(said: Input) -> Input:
    """A voice note as its sender's own message. One that is very long stays a file."""
    [note] = said.files
    return replace(said, text=SPOKEN + note.excerpt, files=()) if 0 < note.chars <= EXCERPT_CHARS else said


def _is_audio(file: File) -> bool:
    return file.media_type.startswith("audio/") and bool(file.blob) and not file.picture


@dataclass(frozen=True)
class Listener:
    blobs: Blobs
    ears: Ears | None

    async def listen(self, said: Input) -> Input:
        files = [await self._heard(each, said.author.id) if _is_audio(each) else each for each in said.files]
        return replace(said, files=tuple(files))

    async def _heard(self, file: File, speaker: str) -> File:
        unread = File(file.name, file.media_type, file.size, file.blob, source=file.source)
        try:
            if not self.ears:
                raise Unheard(DEAF)
            text = await self.ears.transcribe(self.blobs.path(file.blob), speaker)
        except Unheard as cause:
            return replace(unread, problem=str(cause))
        key = await asyncio.to_thread(self.blobs.put, text.encode())
        return replace(unread, transcript=key, excerpt=text[:EXCERPT_CHARS], chars=len(text))
