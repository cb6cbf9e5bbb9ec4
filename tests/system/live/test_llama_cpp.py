"""The command against a real llama.cpp server. This proves the wire format, and says nothing of a model's quality."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.real.programs import CACHE
from tests.support.waiting import free_port, until

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]


def llama_server():
    installed = CACHE / "llama.cpp/bin/llama-server"
    if found := shutil.which("llama-server") or shutil.which(installed):
        return found
    if not shutil.which("micromamba"):
        pytest.fail("put llama-server on PATH, or micromamba, which can install it")
    subprocess.run(
        ["micromamba", "create", "-yq", "-p", installed.parents[1], "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
    )
    return installed


@pytest.fixture(scope="module")
async def server():
    from tests.system.live.small_model import small_model  # Its libraries are installed only by `make test-live`.

    port, template = free_port(), Path(__file__).with_name("template.jinja")
    command = [
        llama_server(),
        "--model",
        small_model(),
        "--alias",
        "smollm2",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += [
        "--offline",
        "--jinja",
        "--chat-template-file",
        template,
        "-c",
        "2048",
        "-np",
        "1",
        "-n",
        "80",
        "--temp",
        "0",
    ]

    async def is_up():
        assert process.poll() is None
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/health") as response:
                return response.ok

    with subprocess.Popen(command) as process:
        try:
            await until(is_up, 300)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.fixture(params=["chat", "responses"])
def chat(bot, server, request):
    async def chat(line, rules=(), **agent):
        upstream = {"base_url": server, "api": request.param}
        agents = {"default": {"model": "local/smollm2", "tools": []} | agent}
        bot.configure(upstreams={"local": upstream}, agents=agents, rules=list(rules))
        result = await bot.run("chat", stdin=f"{line}\n")
        print(result.stdout, result.stderr)
        assert result.returncode == 0
        return result.stdout

    return chat


async def test_the_model_is_discovered(bot, server):
    bot.env |= {"OPENAI_BASE_URL": server, "THREADHAND_MODEL": ""}
    bot.configure(agents={"default": {"tools": []}})
    answer = (await bot.run("chat", stdin="What is the capital of France? Describe it in three sentences.\n")).stdout
    assert "Paris" in answer and "smollm2]" in answer


async def test_an_answer_streams_and_the_next_finds_its_prefix_in_the_servers_cache(bot, chat):
    assert "Paris" in await chat("What is the capital of France? Describe it in three sentences.")
    assert bot.query("SELECT revision > 2 FROM posts") == [(1,)]
    await chat("And of Italy?")
    first, second = bot.query("SELECT input_tokens, cached_tokens, output_tokens, estimated FROM usage")
    assert second[0] > second[1] >= first[0] - 8 and first[2] > 10 and not (first[3] or second[3])


async def test_a_real_call_is_asked_about_run_and_answered(bot, chat):
    options = {"rules": [{"action": "ask"}], "tools": ["current_time"]}
    prompt = await chat("What time is it in Asia/Tokyo?", **options)
    assert "timezone = Asia/Tokyo" in prompt
    answer = await chat(re.search(r"!approve \w+", prompt)[0], **options)
    # How so small a model words it varies with the time of day.
    assert "✓ current_time" in answer and "⚠️" not in answer
    assert "JST" in bot.query("SELECT result FROM calls")[0][0] and bot.query("SELECT state FROM turns") == [("done",)]


async def test_a_message_over_the_servers_window_is_still_answered(bot, chat):
    """Digits take a token each, so the first estimate is far too low, and the server refuses it."""
    answer = await chat(" ".join(map(str, range(1000, 1500))))
    outcomes = bot.query("SELECT outcome FROM usage ORDER BY id")
    assert "⚠️" not in answer and (outcomes[0], outcomes[-1]) == (("failed",), ("done",))


async def test_a_thread_is_summarised_and_goes_on(bot, chat):
    for line in ("My cat is called Miso.", "I live in Oslo."):
        await chat(line)
    assert "I have summarised 2 messages." in await chat("!compact")
    assert "⚠️" not in await chat("Where do I live?")
