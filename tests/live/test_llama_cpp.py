"""The command against a real llama.cpp server. This proves the wire format, and says nothing of a model's quality."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.real.programs import CACHE
from tests.waiting import free_port, until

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
    from tests.live.small_model import small_model  # Its libraries are installed only by `make test-live`.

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


@pytest.fixture
def chat(bot, server):
    bot.env |= {"OPENAI_BASE_URL": server, "THREADHAND_MODEL": ""}

    async def chat(line):
        result = await bot.run("chat", stdin=f"{line}\n")
        print(result.stdout, result.stderr)
        assert result.returncode == 0
        return result.stdout

    return chat


async def test_the_model_is_discovered_and_its_answer_streams(bot, chat):
    bot.configure(agents={"default": {"tools": []}})
    answer = await chat("What is the capital of France? Describe it in three sentences.")
    assert "Paris" in answer and "smollm2]" in answer
    assert bot.query("SELECT revision > 2 FROM posts") == [(1,)]


async def test_a_real_call_is_asked_about_run_and_answered(bot, chat):
    bot.configure(rules=[{"action": "ask"}])
    prompt = await chat("What time is it in Asia/Tokyo?")
    assert '"timezone": "Asia/Tokyo"' in prompt
    answer = await chat(re.search(r"!approve \w+", prompt)[0])
    assert "JST" in answer and "✓ current_time" in answer


async def test_a_request_over_the_servers_window_fails_in_plain_words(chat):
    assert "the thread may be too long" in await chat("word " * 5000)
