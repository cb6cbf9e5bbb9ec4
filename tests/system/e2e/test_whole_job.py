"""The main job on each platform: a mention, streamed edits, an MCP call, a prompt, a bystander, a steer, the answer."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.real.programs import require
from tests.support.waiting import until


@dataclass
class Job:
    repo: Path
    config: dict
    first_words_seen: asyncio.Event
    more_words_seen: asyncio.Event
    steered: asyncio.Event

    def git(self, *arguments):
        return subprocess.run(["git", "-C", self.repo, *arguments], check=True, capture_output=True, text=True).stdout

    @property
    def commits(self):
        return self.git("log", "--format=%s").splitlines()


@pytest.fixture
def job(tmp_path, model):
    require("git", package="git")
    repo = tmp_path / "repo"
    repo.mkdir()
    server = {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", repo]}
    job = Job(repo, model_config(model) | {"mcp": {"git": server}}, asyncio.Event(), asyncio.Event(), asyncio.Event())
    job.git("init")
    job.git("config", "user.name", "Tests")
    job.git("config", "user.email", "tests@example.org")
    job.git("commit", "--allow-empty", "-m", "Begin")
    (repo / "notes.txt").write_text("Ship on Friday.\n")
    job.git("add", "notes.txt")
    model.answers(
        Say(
            "Let me look",
            job.first_words_seen,
            " at the repo.",
            job.more_words_seen,
            Use("git__git_status", repo_path=str(repo)),
        ),
        Say("One file is staged.", Use("git__git_commit", repo_path=str(repo), message="Add notes")),
        Say(job.steered, Use("git__git_log", repo_path=str(repo))),
        Say("Committed. Fertig!"),
    )
    return job


def check_what_the_model_heard(job, model):
    assert model.heard[0].last == "Ana: commit my notes"
    assert "notes.txt" in model.heard[1].results[0]
    assert model.heard[3].last == "Ana: end in German"
    assert "Add notes" in model.heard[3].results[2]
    assert len(model.heard) == 4
    assert job.commits == ["Add notes", "Begin"]


@pytest.mark.parametrize("mode", ["socket", "http"])
async def test_slack(mode, job, bot, slack, model):
    bot.configure(**job.config, slack=slack_config(slack, mode))
    slack.courier.request_url = f"{bot.url}/slack/events" if mode == "http" else None
    await bot.start()

    thread = await slack.mention("commit my notes")
    [reply] = await until(lambda: slack.posts(thread))
    assert reply.text == "Let me look"
    job.first_words_seen.set()
    await until(lambda: reply.text == "Let me look at the repo.")
    job.more_words_seen.set()

    prompt = await until(lambda: slack.prompt(thread))
    assert list(prompt.buttons) == ["Approve", "Approve for this session", "Deny"]
    assert "git__git_commit" in prompt.text and "Add notes" in prompt.text
    await slack.click(prompt, "Approve", user="UBEN")
    [refusal] = await until(lambda: slack.whispered("UBEN"))
    assert "can't decide" in refusal
    assert prompt.buttons and job.commits == ["Begin"]

    await slack.click(prompt, "Approve")
    await until(lambda: len(model.heard) == 3)
    await slack.say("end in German", thread=thread)
    await slack.redeliver(thread)
    await until(lambda: bot.query("SELECT 1 FROM inputs"))
    job.steered.set()
    await bot.settled()

    assert slack.finals() == ["Let me look at the repo.\n\nOne file is staged.", prompt.text, "Committed. Fertig!"]
    assert reply.footer == "✓ git__git_status · scripted"
    assert (prompt.footer, prompt.buttons) == ("Approved by Ana.", {})
    assert not slack.limited
    check_what_the_model_heard(job, model)


@pytest.mark.timeout(900)  # The first run installs Synapse.
async def test_encrypted_matrix_room_under_the_stock_message_limit(job, bot, team, model):
    ana, ben = team.ana, team.ben
    bot.configure(**job.config, **team.config)
    await bot.start()
    room = await ana.open_room(ben)

    thread = await ana.mention(room, "commit my notes")
    [reply] = await until(lambda: ana.posts(room, thread))
    assert reply.text == "Let me look"
    job.first_words_seen.set()
    await until(lambda: reply.text == "Let me look at the repo.")
    job.more_words_seen.set()

    prompt = await until(lambda: ana.prompt(room))
    await until(lambda: prompt.reactions == [(ana.bot_id, "✅"), (ana.bot_id, "❌")])
    await ben.react(prompt, "✅")
    [dm] = await until(lambda: list(ben.client.invited_rooms))
    await ben.client.join(dm)
    [refusal] = await until(lambda: ben.posts(dm))
    assert "can't decide" in refusal.text
    assert ana.prompt(room) and job.commits == ["Begin"]

    await ana.react(prompt, "✅")
    await until(lambda: len(model.heard) == 3)
    await ana.say(room, "end in German", thread)
    await until(lambda: bot.query("SELECT 1 FROM inputs"))
    job.steered.set()
    await bot.settled()

    expected = ["Let me look at the repo.\n\nOne file is staged.", prompt.text, "Committed. Fertig!"]
    await until(lambda: ana.finals(room) == ben.finals(room, thread) == expected)
    await until(lambda: prompt.footer == "Approved by Ana.")
    assert all(post.encrypted for post in [*ana.posts(room), refusal])
    check_what_the_model_heard(job, model)
