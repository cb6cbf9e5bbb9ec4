"""Transcribes the audio attachments of messages that are for the bot."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.files.file_reader import EXCERPT_CHARS
from agent.llm.transcriber import Transcriber, TranscriptionError
from agent.util.formatting import escape_markdown, one_line
from storage.files.blobs import BlobStore
from storage.records import AnnotationKind, MessageAnnotation, PendingMessage, StoredFile

MAX_QUOTED_CHARS = 2000
NO_VOICE_MODEL = "I can't hear audio, so please write it out. An operator can set voice.model"
VOICE_NOTE_PREFIX = "(A voice note, transcribed:) "
"""Begins a message that is a transcript. It also keeps the transcript from being taken as a command."""


def transcript_quotes(messages: Sequence[PendingMessage]) -> list[str]:
    """Return each transcript as a Markdown quote, so that the thread can see what the bot has understood."""
    transcribed = (file for message in messages for file in message.files if _is_audio(file) and file.transcript)
    return [f"> 🎙️ {escape_markdown(one_line(file.excerpt, MAX_QUOTED_CHARS))}" for file in transcribed]


def voice_note_as_text(message: PendingMessage) -> PendingMessage:
    """Replace a voice note with its transcript, as the message's own text. A very long note stays a file."""
    [note] = message.files
    if not 0 < note.chars <= EXCERPT_CHARS:
        return message
    annotation = MessageAnnotation(AnnotationKind.VOICE_NOTE)
    return replace(message, text=VOICE_NOTE_PREFIX + note.excerpt, files=(), annotation=annotation)


def _is_audio(file: StoredFile) -> bool:
    return file.media_type.startswith("audio/") and bool(file.blob) and not file.picture


@dataclass(frozen=True)
class AttachmentTranscriber:
    """Transcribes the audio files of a message, and stores the transcripts as blobs."""

    blobs: BlobStore
    speech_model: Transcriber | None
    """None if no voice model is configured."""

    async def transcribe(self, message: PendingMessage) -> PendingMessage:
        """Return the message with a transcript, or else a `problem`, on each of its audio files."""
        files = [
            await self._transcribe_file(file, message.author.id) if _is_audio(file) else file for file in message.files
        ]
        return replace(message, files=tuple(files))

    async def _transcribe_file(self, file: StoredFile, speaker: str) -> StoredFile:
        without_text = StoredFile(file.name, file.media_type, file.size, file.blob, source=file.source)
        try:
            if not self.speech_model:
                raise TranscriptionError(NO_VOICE_MODEL)
            text = await self.speech_model.transcribe(self.blobs.path(file.blob), speaker)
        except TranscriptionError as cause:
            return replace(without_text, problem=str(cause))
        transcript_blob = await asyncio.to_thread(self.blobs.put, text.encode())
        return replace(without_text, transcript=transcript_blob, excerpt=text[:EXCERPT_CHARS], chars=len(text))
