"""The event loop's longest stall and the bot's memory while it takes a large input. Run it with `make bench`."""

import asyncio
import http.client
import io
import json
import re
import select
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import aiohttp

from channels.webhook import signatures
from tests.support.fakes.model import FakeModel, Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.waiting import until

SECRET = "whsec_c2VjcmV0IGtleQ=="
UPLOAD_BYTES, BODY_BYTES = 49_000_000, 21_000_000
ROW, FORM = "2031-04-05,Zoë Müller,Zürich,1234.50,paid in full\r\n", "application/x-www-form-urlencoded"
ROUTE = {"verify": "standard", "secret": SECRET, "max_megabytes": 25, "deliver_to": "slack:COPS"}


def repeated(unit, size):
    return unit * (size // len(unit))


def alerts(size):
    one = {"status": "firing", "labels": {"alertname": "Disk", "host": "db7"}, "summary": "The disk is 95% full 🔥"}
    return json.dumps({"alerts": [one] * (size // (len(json.dumps(one)) + 2))})


def inputs():
    """Each as its name, its route or None for an upload, its media type, and its bytes."""
    yield "A CSV upload", None, "text/csv", repeated(f"🙂{ROW}".encode(), UPLOAD_BYTES)
    yield "The same in Windows-1252", None, "text/csv", repeated(ROW.encode("cp1252"), UPLOAD_BYTES)
    yield "The same in UTF-16", None, "text/csv", repeated(ROW.encode("utf-16-le"), UPLOAD_BYTES)
    yield "A JSON body", "plain", "application/json", alerts(BODY_BYTES).encode()
    yield "The same for a workflow", "flow", "application/json", alerts(BODY_BYTES).encode()
    yield "A form body", "plain", FORM, urlencode({"payload": alerts(BODY_BYTES * 5 // 8)}).encode()
    yield "A text body", "plain", "text/plain", repeated(ROW.encode(), BODY_BYTES)
    yield "The largest JSON body that gets no child process", "plain", "application/json", alerts(499_000).encode()


async def main():
    print(
        "| Input | Size | Longest stall | More memory | The largest child process | Answered in |\n" + "|---" * 6 + "|"
    )
    for name, route, media_type, data in inputs():
        with tempfile.TemporaryDirectory() as folder:
            async with FakeModel().running() as model, FakeSlack().running() as slack:
                bot = Bot(Path(folder))
                bot.configure(
                    **model_config(model),
                    slack=slack_config(slack),
                    webhooks={"plain": ROUTE, "flow": ROUTE | {"workflows": ["triage"]}},
                    workflows={"triage": {"steps": ["Sum it up."], "input_schema": {"type": "object"}}},
                )
                await bot.start()
                try:
                    # A small input first, so that imports do not count.
                    await answer(bot, slack, model, route, media_type, b"{}")
                    figures = await measure(bot, answer(bot, slack, model, route, media_type, data))
                finally:
                    await bot.end()
        print(f"| {name} | {len(data) / 1e6:.1f} MB | {figures} |", flush=True)


async def answer(bot, slack, model, route, media_type, data):
    """The model reads from the middle of the input, and then answers."""
    before = slack.finals().count("Read.")
    read = Use("read_attachment", name="big.csv" if not route else "payload.json", offset=len(data) // 3)
    model.script = lambda heard: Say("Read.") if heard.messages[-1]["role"] == "tool" else Say(read)
    if route:
        headers = signatures.signed_headers(SECRET, str(len(data)), data, time.time()) | {"Content-Type": media_type}
        async with aiohttp.request("POST", f"{bot.url}/hooks/{route}", data=io.BytesIO(data), headers=headers) as reply:
            assert reply.status == 202, await reply.text()
    else:
        await slack.mention("What is in it?", files=[slack.file("big.csv", data, media_type)])
    await until(lambda: slack.finals().count("Read.") > before, 120)


async def measure(bot, work):
    process, pipe = Path(f"/proc/{bot.process.pid}"), asyncio.subprocess.PIPE
    prober = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __spec__.name, str(bot.port), str(bot.process.pid), stdin=pipe, stdout=pipe
    )
    await prober.stdout.readline()
    (process / "clear_refs").write_text("5")  # Resets the peak.
    before, began = megabytes(process, "VmRSS"), time.monotonic()
    try:
        await work
    finally:
        seconds, (printed, _) = time.monotonic() - began, await prober.communicate(b"\n")
    (longest, child), more = map(float, printed.split()), megabytes(process, "VmHWM") - before
    return f"{longest * 1000:.0f} ms | {more:.0f} MB | {child:.0f} MB | {seconds:.1f} s"


def megabytes(process, field):
    return int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1]) * 1024 / 1e6


def probe(port, pid):
    """Watches the bot until a line of input comes, and prints the slowest answer to `/healthz` and the largest child.

    It is a process of its own, so that the work of the fakes does not count.
    """
    connection, longest, largest = http.client.HTTPConnection("127.0.0.1", port), 0, 0
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        began = time.monotonic()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        longest = max(longest, time.monotonic() - began)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError, TypeError):  # It may have ended meanwhile.
                largest = max(largest, megabytes(Path(f"/proc/{child}"), "VmHWM"))
    print(longest, largest)


if __name__ == "__main__":
    probe(*map(int, sys.argv[1:])) if sys.argv[1:] else asyncio.run(main())
