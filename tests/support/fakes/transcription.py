"""A transcription server. A recording is the start of an Ogg file, followed by the words that are said in it."""

from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.fakes.model import KEY
from tests.support.fakes.serving import serving

_LANGUAGE_KEYS = {"whisper-1": "language", "gpt-transcribe": "languages[]"}
_START = b"OggS\0\2\0\0"


def recording(words):
    return _START + words.encode()


class FakeTranscriber:
    def __init__(self):
        self.heard = []
        self.answers = []
        """What its next requests get in place of a transcript."""

    @asynccontextmanager
    async def running(self):
        async with serving([web.post("/v1/audio/transcriptions", self._transcribe)], 0) as self.url:
            yield self

    def added_to(self, config, **voice):
        upstreams = config["upstreams"] | {"ears": {"base_url": f"{self.url}/v1", "api_key": KEY}}
        return config | {"upstreams": upstreams, "voice": {"model": "ears/whisper-1"} | voice}

    async def _transcribe(self, request):
        form = await request.post()
        self.heard.append({name: value for name, value in form.items() if name != "file"})
        if self.answers:
            return self.answers.pop(0)
        audio = form["file"].file.read()
        if request.headers.get("Authorization") != f"Bearer {KEY}" or form["model"] not in _LANGUAGE_KEYS:
            return web.json_response({"error": {"message": "No such key or model."}}, status=401)
        if unknown := form.keys() - {"file", "model", "prompt", "response_format", _LANGUAGE_KEYS[form["model"]]}:
            return web.json_response({"error": {"message": f"Unknown parameter: {min(unknown)}"}}, status=400)
        if not (form["file"].filename.endswith(".ogg") and audio.startswith(_START)):
            return web.json_response({"error": {"message": "Invalid file format."}}, status=400)
        return web.json_response({"text": audio.removeprefix(_START).decode()})
