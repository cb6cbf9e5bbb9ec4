"""Turns speech into text, through an upstream's `/audio/transcriptions`."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

import structlog
from pydantic import BaseModel, Field

from agent.llm.errors.server_errors import HttpStatusError, ServerUnreachableError
from agent.llm.upstreams.upstream import Upstream
from agent.util.durations import Seconds, format_duration

log = structlog.get_logger()

MAX_BYTES = 25_000_000
"""The same limit as OpenAI's."""
RETRY_PAUSES = (0.5, 2.0)
_MULTI_LANGUAGE_MODEL_PREFIX = "gpt-transcribe"
"""These models take a list of `languages`, where the others take one `language`."""

# Servers tell the format by the file's extension, but a voice note's name may have a wrong one, or none.
_MAGIC_BYTES_BY_EXTENSION = {
    "ogg": rb"OggS",
    "wav": rb"RIFF....WAVE",
    "flac": rb"fLaC",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"....ftyp",
    "webm": rb"\x1a\x45\xdf\xa3",
}


class VoiceSettings(BaseModel, extra="forbid", frozen=True):
    """The `[voice]` section of the config."""

    model: str | None = None
    language: str | None = Field(default=None, min_length=2, max_length=8)
    timeout: Seconds = 120


class TranscriptionError(Exception):
    """An audio file gave no transcript. The message is a clause for people, which follows "I could not read FILE:"."""


@dataclass(frozen=True)
class Transcriber:
    """Transcribes audio files with one speech model."""

    upstream: Upstream
    model: str
    settings: VoiceSettings

    async def transcribe(self, path: Path, speaker: str) -> str:
        """Return the words in the file. The call takes a slot in the name of `speaker`. Raises `TranscriptionError`."""
        if path.stat().st_size > MAX_BYTES:
            raise TranscriptionError(f"I can only listen to {MAX_BYTES // 1_000_000} MB of audio")
        audio = await asyncio.to_thread(path.read_bytes)
        file_name = f"audio.{_detect_extension(audio)}"
        timeout = self.settings.timeout
        try:
            async with asyncio.timeout(timeout), self.upstream.slots.hold(speaker, background=False):
                text = await self._request_with_retries(file_name, audio)
        except TimeoutError:
            raise TranscriptionError(f"it was not transcribed within {format_duration(timeout)}") from None
        if not text.strip():
            raise TranscriptionError("I heard no words in it")
        return text.strip().encode(errors="replace").decode()

    async def _request_with_retries(self, file_name: str, audio: bytes) -> str:
        client = await self.upstream.client()
        fields = {"model": self.model}
        if language := self.settings.language:
            key = "languages[]" if self.model.startswith(_MULTI_LANGUAGE_MODEL_PREFIX) else "language"
            fields[key] = language
        for pause in (*RETRY_PAUSES, None):
            cause = "gave no transcript"
            retryable = False
            try:
                match await client.transcription(fields, file_name, audio):
                    case {"text": str(text)}:
                        return text
            except HttpStatusError as error:
                cause = f"answered HTTP {error.status}"  # The server's own message may quote the key.
                retryable = error.status >= 429
            except ServerUnreachableError:
                cause = "can't be reached"
                retryable = True
            except ValueError:
                pass  # The answer is not JSON.
            if pause is None or not retryable:
                break
            await asyncio.sleep(pause)
        log.warning("audio was not transcribed", upstream=self.upstream.name, model=self.model, cause=cause)
        raise TranscriptionError(f"the transcription server {cause}")


def _detect_extension(audio: bytes) -> str:
    for extension, magic_bytes in _MAGIC_BYTES_BY_EXTENSION.items():
        if re.match(magic_bytes, audio, re.DOTALL):
            return extension
    raise TranscriptionError(f"it is none of the audio formats that I know: {', '.join(_MAGIC_BYTES_BY_EXTENSION)}")
