"""Turns speech into text, through an OpenAI-compatible endpoint."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

import structlog
from pydantic import BaseModel, Field

from agent.duration import Seconds, spoken
from agent.models.complaints import StatusError, Unreachable
from agent.models.upstream import Upstream

log = structlog.get_logger()

MAX_BYTES = 25_000_000
"""As at OpenAI."""
PAUSES = (0.5, 2.0)
_TAKES_LANGUAGES = "gpt-transcribe"
"""These models take a list where the others take one `language`."""

# Servers go by the name's ending, and a voice note's name may have a wrong one, or none.
_FORMATS = {
    "ogg": rb"OggS",
    "wav": rb"RIFF....WAVE",
    "flac": rb"fLaC",
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "m4a": rb"....ftyp",
    "webm": rb"\x1a\x45\xdf\xa3",
}


class VoiceSettings(BaseModel, extra="forbid", frozen=True):
    model: str | None = None
    language: str | None = Field(default=None, min_length=2, max_length=8)
    timeout: Seconds = 120


class Unheard(Exception):
    """The message is for people, and follows "I could not read FILE:"."""


@dataclass(frozen=True)
class Ears:
    upstream: Upstream
    model: str
    settings: VoiceSettings

    async def transcribe(self, path: Path, speaker: str) -> str:
        if path.stat().st_size > MAX_BYTES:
            raise Unheard(f"I can only listen to {MAX_BYTES // 1_000_000} MB of audio")
        audio = await asyncio.to_thread(path.read_bytes)
        ending = next((name for name, start in _FORMATS.items() if re.match(start, audio, re.DOTALL)), None)
        if not ending:
            raise Unheard(f"it is none of the audio formats that I know: {', '.join(_FORMATS)}")
        try:
            async with asyncio.timeout(self.settings.timeout), self.upstream.slots.hold(speaker, background=False):
                text = await self._ask(f"audio.{ending}", audio)
        except TimeoutError:
            raise Unheard(f"it was not transcribed within {spoken(self.settings.timeout)}") from None
        if not text.strip():
            raise Unheard("I heard no words in it")
        return text.strip().encode(errors="replace").decode()

    async def _ask(self, name: str, audio: bytes) -> str:
        client, fields = await self.upstream.client(), {"model": self.model}
        if language := self.settings.language:
            fields["languages[]" if self.model.startswith(_TAKES_LANGUAGES) else "language"] = language
        for pause in (*PAUSES, None):
            try:
                match await client.transcription(fields, name, audio):
                    case {"text": str(text)}:
                        return text
                status, cause = 200, "gave no transcript"
            except StatusError as error:
                status, cause = error.status, f"answered HTTP {error.status}"  # Its message may quote the key.
            except Unreachable:
                status, cause = 0, "can't be reached"
            except ValueError:
                status, cause = 200, "gave no transcript"
            if pause is None or 0 < status < 429:
                break
            await asyncio.sleep(pause)
        log.warning("audio was not transcribed", upstream=self.upstream.name, model=self.model, cause=cause)
        raise Unheard(f"the transcription server {cause}")
