"""Coding from chat, on real git and real bubblewrap. Only GitHub's API is faked."""

import asyncio
import base64
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web
from pydantic import ValidationError
from yarl import URL

from agent.files.file_reader import FileReader
from bot.config.base import StartError
from bot.data import prune
from bot.data.backup import back_up
from bot.data.erase import erase_person
from bot.data.restore import restore_backup
from bot.feature_api.feature import DoctorContext
from bot.features.coding import doctor
from bot.features.coding.feature import CodingFeature
from storage.files.blobs import BlobStore
from tests.support.config import Settings, check_folders
from tests.support.fakes.github import TOKEN, FakeGitHub, refusal
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.real.git import branches, cloned, commit, git
from tests.support.real.programs import require
from tests.support.real.proxy import tinyproxy, use_proxy
from tests.support.waiting import until

TITLE, BODY = "Raise the price", 'It was too low.\n\n`$(x)` & "more"'
DAY = 86400


def makes_pull_request(heard):
    if heard.is_task:
        return Say("Done.")
    if heard.messages[-1]["role"] != "tool":
        return Say(Use("show_changes"))
    if shown := re.match(r"The change has the id (\w+)", heard.last):
        return Say(Use("open_pull_request", change=shown[1], title=TITLE, description=BODY))
    return Say(heard.last)


@pytest.fixture
def remote(tmp_path, project):
    cloned(tmp_path / "remote.git", project, {"price.txt": "10\n", ".gitignore": "*.log\n", "AGENTS.md": "Be brief."})
    return tmp_path / "remote.git"


@pytest.fixture
async def github(remote):
    async with FakeGitHub(remote).running() as fake:
        yield fake
    assert not fake.violations


class Shop:
    """The bot with the project `shop`, as its people use it."""

    def __init__(self, start, slack, model, use, project, data):
        self._start = start
        self._use = use
        self.slack = slack
        self.model = model
        self.project = project
        self.data = data

    def sections(self, rules=({"action": "allow"},), **project):
        where = {"projects": {"shop": {"path": self.project} | project}, "places": {"*": {"project": "shop"}}}
        return model_config(self.model, tools=["*", "shell"]) | where | {"rules": list(rules), "data_dir": self.data}

    async def start(self, **project):
        self.app = await self._start(**self.sections(**project))

    async def use(self, *calls, **where):
        results = await self._use(self.app, *calls, **where)
        self.thread = where.get("thread") or self._use.thread
        return results

    async def write(self, price, **where):
        """Gives the thread."""
        await self.use(Use("write_file", path="price.txt", content=f"{price}\n"), **where)
        return self.thread

    async def price(self, thread):
        return (await self.use(Use("read_file", path="price.txt"), thread=thread))[0]

    async def say(self, text, thread, **where):
        """Gives the last post."""
        await self.slack.mention(text, thread=thread, **where)
        await self.app.idle()
        return self.slack.finals(thread)[-1]

    async def ask_for_pr(self, thread):
        self.model.script = makes_pull_request
        await self.say("!pr", thread)
        return self.slack.prompt(thread)

    async def pr(self, thread):
        """Gives the call's result."""
        await self.approve(await self.ask_for_pr(thread))
        return self.model.heard[-1].last

    async def approve(self, prompt):
        await self.slack.click(prompt, "Approve")
        await self.app.idle()

    @property
    def checkouts(self):
        return [each.parent for each in self.data.glob("worktrees/shop/*/price.txt")]


@pytest.fixture
def shop(start, slack, model, use, project, remote, tmp_path):
    (data := tmp_path / "data").mkdir()
    return Shop(start, slack, model, use, project, data)


async def test_two_threads_change_one_file_and_each_pushes_its_own_branch(shop, remote, github, project):
    await shop.start(remote=str(remote), github=github.settings, author="Hand <hand@example.org>")
    main = git(remote, "rev-parse", "main")
    one, two = await shop.write(11), await shop.write(12, user="UBEN")
    assert "-10\n+11" in await shop.say("!diff", one) and "-10\n+12" in await shop.say("!diff", two)

    prompts = [await shop.ask_for_pr(one), await shop.ask_for_pr(two)]
    assert (
        "-10\n+11" in prompts[0].text and f"{TITLE}\n\n{BODY}" in prompts[0].text and "/remote.git" in prompts[0].text
    )
    assert list(prompts[0].buttons) == ["Approve", "Deny"] and not branches(remote)
    await asyncio.gather(*map(shop.approve, prompts))

    assert sorted(git(remote, "show", f"{each}:price.txt") for each in branches(remote)) == ["11", "12"]
    assert sorted(each["head"] for each in github.pulls) == branches(remote)
    assert {(each["title"], each["body"], each["base"]) for each in github.pulls} == {(TITLE, BODY, "main")}
    log = git(remote, "log", "--format=%P %an <%ae> %B", f"main..{branches(remote)[0]}")
    assert log == f"{main} Hand <hand@example.org> {TITLE}\n\n{BODY}"
    assert git(remote, "rev-parse", "main") == main and not git(project, "status", "--short") and not branches(project)
    assert "/acme/shop/pull/" in shop.slack.finals(one)[-1] and "all pushed" in await shop.say("!diff", one)


async def test_a_runner_works_in_the_worktree_and_the_model_reviews_and_opens_the_pull_request(
    shop, start, remote, github, slack, model, runner_config
):
    sections = shop.sections(remote=str(remote), github=github.settings) | model_config(model, runner=runner_config())
    shop.app = await start(**sections)
    thread = await slack.mention("sh echo 11 > price.txt; git rev-list --count HEAD; git diff --name-only")
    await shop.app.idle()
    assert slack.finals(thread)[-1].split() == ["1", "price.txt"] and not model.heard
    await shop.pr(thread)
    assert [git(remote, "show", f"{each}:price.txt") for each in branches(remote)] == ["11"] and len(github.pulls) == 1

    model.answers(Say(Use("show_changes")), Say("Fine."))
    assert await shop.say("!review", thread) == "Fine." and "-10\n+11" in model.heard[-1].last


async def test_a_stock_repository_gives_worktrees_and_a_patch_that_applies(shop, slack, model, project):
    await shop.start(rules=[])
    thread = await shop.write(11)
    assert "in this thread's worktree of the project shop" in slack.prompt().text and "-10\n+11" in slack.prompt().text
    await shop.approve(slack.prompt())
    assert "Be brief." in model.heard[-1].system and "open_pull_request" not in model.heard[-1].tools
    assert "can set `projects.shop.github`" in await shop.say("!pr", thread)

    (shop.checkouts[0] / "logo").write_bytes(b"\0\xff")
    await shop.say("!diff", thread)
    assert (project / "price.txt").read_text() == "10\n"
    git(project, "apply", given=slack.shared()[0][1])
    assert (project / "price.txt").read_text() == "11\n" and (project / "logo").read_bytes() == b"\0\xff"


async def test_a_repository_can_be_worked_in_in_place(shop, model, project):
    await shop.start(worktrees=False)
    thread = await shop.write(11)
    assert (project / "price.txt").read_text() == "11\n" and "show_changes" not in model.heard[-1].tools
    assert "has no worktree" in await shop.say("!diff", thread)


async def test_git_works_in_the_sandbox_and_nothing_that_it_is_told_there_runs_outside(shop, remote, project, tmp_path):
    require("bwrap", package="bubblewrap")
    mark = tmp_path / "ran"
    hook = f"#!/bin/sh\ntouch {mark}\n"
    keys = ("core.fsmonitor", "filter.f.clean", "filter.f.smudge", "diff.f.textconv", "diff.external")
    keys += ("uploadpack.packObjectsHook", "core.alternateRefsCommand", "core.sshCommand", "credential.helper")
    commit(project, {".gitattributes": "* filter=f diff=f\n"})
    for key in keys:
        git(project, "config", key, f"touch {mark} #")
    for name in ("post-checkout", "pre-push", "reference-transaction"):
        (project / ".git/hooks" / name).write_text(hook)
        (project / ".git/hooks" / name).chmod(0o755)
    await shop.start()
    command = "echo 11 > price.txt && git commit -qam Mine && git log --format=%s && git diff --stat origin/main"
    assert (await shop.use(Use("shell", command=command)))[0].startswith("Mine\nChange\nBegin\n price.txt | 2")
    thread = shop.thread
    assert "Read-only" in (await shop.use(Use("shell", command="touch /upstream/objects/x"), thread=thread))[0]

    configure = "".join(f"git config {key} 'touch {mark} #'; " for key in keys)
    nested = f"git init -q inner; cd inner; echo 1 > a; git add a; {configure}"
    await shop.use(Use("shell", command=f"{configure} cp -r .git other; {nested}"), thread=thread)
    await shop.use(
        Use("shell", command="echo other > .gitignore; rm -r .git; echo gitdir: other > .git"), thread=thread
    )
    assert re.search(r"inner/a.*\+11", await shop.say("!diff", thread), re.DOTALL)
    await prune.prune(shop.app.runtime.config, shop.app.db, time.time() + 9 * DAY)
    assert shop.checkouts and not mark.exists()


async def test_what_is_approved_is_what_goes_and_the_token_stays_with_the_bot(shop, remote, github, model, slack):
    require("bwrap", package="bubblewrap")
    await shop.start(github=github.settings)
    command = "echo key > key; git add key; git commit -qm Hidden; rm key; echo 11 > price.txt; echo x > a.log; env"
    await shop.use(Use("shell", command=command))
    prompt = await shop.ask_for_pr(shop.thread)
    (shop.checkouts[0] / "price.txt").write_text("999\n")

    lines = []

    async def look_around():
        for each in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                lines.append(each.read_bytes())
        return web.Response(status=502)

    github.instead["push"] = look_around
    await shop.approve(prompt)
    [branch] = branches(remote)
    assert git(remote, "diff", "--stat", "main", branch).startswith(" price.txt | 2 +-\n 1 file")
    assert git(remote, "show", f"{branch}:price.txt") == "11" and "Hidden" not in git(remote, "log", "--all")
    stored = [each.read_bytes() for each in shop.data.glob("worktrees/**/*") if each.is_file()]
    told = [str(each.body).encode() for each in model.heard] + [each.text.encode() for each in slack.posts()]
    spellings = (TOKEN.encode(), base64.b64encode(f"x-access-token:{TOKEN}".encode()))
    assert any(b"git\0push" in each for each in lines)
    assert not any(secret in each for each in (*lines, *stored, *told) for secret in spellings)


async def test_later_changes_join_the_pull_request_until_it_is_merged(shop, remote, github):
    await shop.start(github=github.settings)
    await shop.pr(thread := await shop.write(11))
    assert not await shop.ask_for_pr(thread) and "pushed already" in shop.model.heard[-1].last

    prompt = await shop.ask_for_pr(await shop.write(12, thread=thread))
    assert "joins pull request 1" in prompt.text and "-11\n+12" in prompt.text
    await shop.approve(prompt)
    assert git(remote, "rev-list", "--count", f"main..{branches(remote)[0]}") == "2" and len(github.pulls) == 1

    github.pulls[0] |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z"}
    assert "pull/1 is merged" in await shop.pr(await shop.write(13, thread=thread))
    assert git(remote, "show", f"{branches(remote)[0]}:price.txt") == "12"


async def test_status_shows_the_checks_and_the_reviews_to_the_projects_people(shop, github):
    await shop.start(github=github.settings, users=["slack:UANA"])
    thread = await shop.write(11)
    assert "`, not pushed" in await shop.say("!status", thread)
    await shop.pr(thread)
    github.pulls[0]["mergeable"] = False
    github.check_runs = [{"name": f"t{n}", "conclusion": "success"} for n in range(100)]
    github.check_runs += [{"name": "`[lint](x)", "conclusion": "timed_out"}, {"name": "e2e", "conclusion": None}]
    github.statuses = [{"context": "ci/old", "state": "error"}]
    said = [("ben", "CHANGES_REQUESTED"), ("ben", "APPROVED"), ("ben", "COMMENTED"), ("cem", "CHANGES_REQUESTED")]
    github.reviews = [{"user": {"login": who}, "state": state} for who, state in said]
    status = await shop.say("!status", thread)
    assert "pull/1 is open, with conflicts" in status and "1 approved (`ben`); 1 changes requested (`cem`)" in status
    assert "2 failed (`[lint](x)`, `ci/old`); 100 passed (`t0`, `t1`, `t2`, `t3`, `t4`, …); 1 pending (`e2e`)" in status

    assert "Branch" not in await shop.say("!status", thread, user="UBEN")
    assert "Ben may not work in the project shop" in await shop.say("!diff", thread, user="UBEN")


async def test_status_shows_what_a_fine_grained_token_can_read(shop, github):
    await shop.start(github=github.settings)
    await shop.pr(thread := await shop.write(11))
    runs = [("CI", "failure"), ("Docs", None), ("CI", "success")]
    github.workflow_runs = [
        {"id": number, "workflow_id": len(name), "name": name, "event": "push", "conclusion": conclusion}
        for number, (name, conclusion) in enumerate(runs)
    ]
    github.statuses = [{"context": "ci/old", "state": "error"}]
    github.reviews = [{"user": {"login": "ben"}, "state": "APPROVED"}]

    github.unreadable = {"check-runs"}
    status = await shop.say("!status", thread)
    assert "1 failed (`ci/old`); 1 passed (`CI`); 1 pending (`Docs`). The token can't read check runs" in status
    assert "1 approved (`ben`)" in status

    github.unreadable = {"check-runs", "runs", "reviews"}
    status = await shop.say("!status", thread)
    assert "1 failed (`ci/old`). I could not read check runs, Actions runs. GitHub answered with status 403" in status
    assert "**Reviews:** not known" in status

    github.unreadable = {"check-runs", "runs", "status"}
    status = await shop.say("!status", thread)
    assert "**Checks:** not known" in status and "1 approved (`ben`)" in status


async def test_git_and_the_api_use_the_proxy(shop, github, remote, tmp_path, monkeypatch):
    async with tinyproxy(tmp_path) as proxy:
        await shop.start(github=github.settings)
        exempt = ",".join(URL(each.url).authority for each in (shop.slack, shop.model))
        use_proxy(monkeypatch, ALL_PROXY=proxy.url, NO_PROXY=exempt)
        assert "pull/1" in await shop.pr(await shop.write(11))
        paths = {each.rpartition("/")[2] for each in proxy.requests if each.startswith(f"POST {github.url}")}
    assert paths == {"git-upload-pack", "git-receive-pack", "pulls"} and len(branches(remote)) == 1


async def test_status_survives_a_github_that_is_silent_or_garbled(shop, github, monkeypatch):
    await shop.start(github=github.settings)
    await shop.pr(thread := await shop.write(11))
    github.instead["read"] = lambda: asyncio.sleep(0, web.Response(text="<html>"))
    assert "not what its API sends" in await shop.say("!status", thread)
    github.instead["read"] = lambda: asyncio.sleep(0, refusal(401, f"Bad credentials {TOKEN}"))
    assert "401: Bad credentials \\[secret\\]" in await shop.say("!status", thread)
    monkeypatch.setattr("bot.features.coding.github_client.TIMEOUT_SECONDS", 0.05)
    github.instead["read"] = asyncio.Future
    assert re.search("GitHub did not answer.*Model:", await shop.say("!status", thread), re.DOTALL)


@pytest.mark.parametrize("during", ["push", "create"])
async def test_a_kill_makes_neither_the_commit_nor_the_pull_request_twice(
    shop, bot, slack, model, github, remote, during
):
    bot.configure(**shop.sections(github=github.settings), slack=slack_config(slack))
    await bot.start()
    model.answers(Say(Use("write_file", path="price.txt", content="11\n")), Say("Done."))
    thread = await slack.mention("go")
    await until(lambda: slack.finals(thread))
    model.script, github.instead[during] = makes_pull_request, asyncio.Future
    await slack.mention("!pr", thread=thread)
    await slack.click(await until(slack.prompt), "Approve")
    await until(lambda: not github.instead)
    await bot.restart()
    await until(lambda: any("outcome is unknown" in each for each in slack.finals(thread)))
    await bot.settled()
    pushed = git(remote, "rev-parse", *branches(remote))
    assert len(github.pulls) == (during == "create")

    await slack.mention("!pr", thread=thread)
    assert "Pushes nothing" in (await until(slack.prompt)).text
    await slack.click(slack.prompt(), "Approve")
    await until(lambda: "pull/1" in slack.finals(thread)[-1])
    assert git(remote, "rev-parse", *branches(remote)) == pushed and len(github.pulls) == 1


async def test_a_push_that_is_refused_says_why_and_overwrites_nothing(shop, remote, github, project, slack):
    await shop.start(github=github.settings)
    await slack.click(await shop.ask_for_pr(thread := await shop.write(11)), "Deny")
    await shop.app.idle()
    github.may_push = False
    assert re.match("Error: Nothing was pushed.*Write access", await shop.pr(thread))
    github.may_push, hook = True, remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho Commits must be signed; exit 1\n")
    hook.chmod(0o755)
    assert re.match("Error: Nothing was pushed.*must be signed", await shop.pr(thread)) and not branches(remote)
    hook.unlink()

    branch, theirs = f"threadhand/{shop.checkouts[0].name}", commit(project, {"theirs": "x"})
    git(project, "push", "origin", f"HEAD:refs/heads/{branch}")
    assert "has commits from elsewhere" in await shop.pr(thread) and git(remote, "rev-parse", branch) == theirs
    git(remote, "update-ref", f"refs/heads/{branch}", "main")
    git(remote, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    assert "has become the default branch" in await shop.pr(thread)
    assert git(remote, "rev-parse", branch) == git(remote, "rev-parse", "main") and not github.pulls


async def test_a_commit_that_was_taken_off_the_remote_is_not_brought_back(shop, remote, project):
    commit(project, {"key": "leaked"})
    git(project, "push", "origin", "main")
    await shop.start(remote=str(remote))
    thread = await shop.write(11)
    git(project, "push", "--force", "origin", "HEAD~:main")
    assert "not on the remote's main" in await shop.pr(thread) and not branches(remote)
    assert "so no pull request was opened" in await shop.pr(await shop.write(12)) and branches(remote)


async def test_a_long_change_is_listed_in_the_prompt_and_posted_by_its_id(shop, remote, slack):
    await shop.start(remote=str(remote))
    prompt = await shop.ask_for_pr(thread := await shop.write("1\n" * 20_000))
    (shop.checkouts[0] / "price.txt").write_text("999\n")
    await shop.say(re.search("`(!diff .*?)`", prompt.text)[1], thread)
    assert "price.txt | 20002" in prompt.text and slack.shared()[0][1].count(b"+1\n") == 20_000
    assert "No change has that id" in await shop.say(f"!diff {'0' * 12}", thread) and slack.prompt()


async def test_a_review_reads_a_pull_request_and_can_change_nothing(shop, github, model):
    await shop.start(github=github.settings)
    await shop.pr(await shop.write(11))
    model.script = lambda heard: Say("Fine.") if heard.results or heard.is_task else Say(Use("show_changes"))
    thread = await shop.slack.mention("!review #1", user="UBEN")
    await shop.app.idle()
    assert "-10\n+11" in model.heard[-1].last and not {"shell", "edit_file", "remember"} & set(model.heard[-1].tools)
    assert await shop.price(thread) == "11" and "a review" in await shop.say("!pr", thread)

    def delegates(heard):
        if heard.is_task or heard.messages[-1]["role"] == "tool" or "reports" in heard.last:
            return Say("Done.")
        write = Use("write_file", path="price.txt", content="0")
        return Say(write if "handed one task" in heard.system else Use("spawn", name="a", task="Write."))

    model.script = delegates
    await shop.say("delegate", thread)
    assert any("a session that is a review does not have this tool" in each.last for each in model.heard)
    assert "I can't find pull request 7" in await shop.say("!review 7", thread)
    assert "I can't find the branch no/such" in await shop.say("!review no/such", thread)


async def test_sessions_of_one_thread_and_their_worktrees(shop, model):
    await shop.start()
    thread = await shop.write(11)
    assert "share one worktree" in await shop.say("!fork", thread) and await shop.price(thread) == "11"
    await shop.say("!review", thread)
    assert "you can only read" in model.heard[-1].system and await shop.price(thread) == "11"
    assert "worktree stays with it" in await shop.say("!new", thread) and await shop.price(thread) == "10"
    await shop.say("!switch 1", thread)
    assert await shop.price(thread) == "11"

    await shop.say("!kind chat", thread)
    assert "a session that is a chat" in await shop.price(thread) and "web_fetch" in model.heard[-1].tools
    assert "is a chat" in await shop.say("!kind", thread) and "a chat" in await shop.say("!status", thread)
    await shop.say("!kind task", thread)
    assert await shop.price(thread) == "11"


async def test_the_rules_for_the_tool_hold_for_the_command(shop):
    await shop.start(
        rules=[{"tools": ["show_changes"], "users": ["slack:UBEN"], "action": "deny"}, {"action": "allow"}]
    )
    assert "rules do not let you" in await shop.say("!diff", await shop.write(11), user="UBEN")


async def test_a_remote_that_is_gone_is_named_and_tried_again(shop, remote):
    await shop.start(remote=str(remote), rules=[])
    remote.rename(away := remote.with_name("away"))
    [failed] = await shop.use(Use("write_file", path="price.txt", content="11\n"))
    away.rename(remote)
    assert "does not appear to be a git repository" in failed and await shop.price(shop.thread) == "10"


async def test_clean_up_keeps_work_that_is_not_pushed(shop, remote, configured):
    await shop.start(remote=str(remote))
    await shop.pr(pushed := await shop.write(11))
    await shop.write(12)
    await shop.price(None)
    config, db, now = shop.app.runtime.config, shop.app.db, time.time()
    assert not await prune.prune(config, db, now + 6 * DAY)
    assert await prune.prune(config, db, now + 8 * DAY) == {"worktrees": 2}
    [kept] = shop.checkouts
    assert await shop.price(pushed) == "11"
    [back] = set(shop.checkouts) - {kept}
    assert git(back, "log", "--format=%s") == f"{TITLE}\nBegin" and not git(back, "status", "--short")

    removed = await prune.prune(configured(**shop.sections(), retention={"sessions": "7d"}), db, now + 8 * DAY)
    assert removed["sessions"] == 3 and (kept / "price.txt").read_text() == "12\n"
    assert {each.name for each in kept.parent.iterdir()} == {"upstream", kept.name, f"{kept.name}.git"}


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("echo results > run.log", True),
        ("mkdir -p out.log/deep; echo results > out.log/deep/table", True),
        ("git init -q inner", True),
        ("mkdir -p cache.log; touch cache.log/CACHEDIR.TAG cache.log/entry", False),
    ],
)
async def test_clean_up_keeps_a_file_that_git_ignores_unless_it_is_a_cache(shop, command, kept):
    await shop.start()
    await shop.use(Use("shell", command=command))
    await prune.prune(shop.app.runtime.config, shop.app.db, time.time() + 8 * DAY)
    assert bool(shop.checkouts) is kept


SECRETS_DENIED = [{"arguments": {"path": "secrets/*"}, "action": "deny"}, {"action": "allow"}]


async def test_restricted_files_are_neither_shown_nor_pushed_nor_recorded_as_deleted(shop, project, remote, model):
    commit(project, {"secrets/signing": "hunter1\n", ".npmrc": "hunter2\n", "deploy.pem": "hunter3\n"})
    git(project, "push", "origin", "main")
    await shop.start(remote=str(remote), rules=SECRETS_DENIED)
    await shop.use(Use("shell", command="rm -rf secrets .npm*; echo 11 > price.txt; echo hunter$((2+2)) > .env"))
    (shop.checkouts[0] / "secrets/signing").write_text("hunter5\n")
    (shop.checkouts[0] / "deploy.pem").unlink()
    posted = await shop.say("!diff", shop.thread)
    assert "-10\n+11" in posted and "`.env`, `deploy.pem`" in posted and "rules deny them: 1" in posted

    await shop.pr(shop.thread)
    assert git(remote, "diff", "--name-only", "main", branches(remote)[0]) == "price.txt"
    everything = str([each.body for each in model.heard] + [each.text for each in shop.slack.posts()])
    assert not re.search(r"hunter\d|signing", everything)


async def test_a_credentials_file_is_pushed_once_it_was_asked_for_and_approved(shop, remote, model):
    await shop.start(remote=str(remote))
    await shop.use(Use("shell", command="echo hunter$((1+1)) > fixture.pem"))
    assert await shop.use(Use("show_changes", include=["fixture.pem"]), thread=shop.thread) is None
    await shop.approve(shop.slack.prompt())
    assert "+hunter2" in model.heard[-1].last
    change = re.match(r"The change has the id (\w+)", model.heard[-1].last)[1]
    assert "hunter2" not in await shop.say(f"!diff {change}", shop.thread)

    await shop.use(Use("open_pull_request", change=change, title=TITLE, description=BODY), thread=shop.thread)
    prompt = shop.slack.prompt()
    assert "usually holds credentials" in prompt.text and "hunter2" not in prompt.text
    await shop.approve(prompt)
    assert git(remote, "show", f"{branches(remote)[0]}:fixture.pem") == "hunter2"


async def test_a_review_leaves_out_the_restricted_files_of_a_branch(shop, project, remote, model):
    commit(project, {"secrets/old": "hunter1\n"})
    git(project, "push", "origin", "main")
    git(project, "rm", "secrets/old")
    commit(project, {"secrets/new": "hunter2\n", ".env": "hunter3\n", "price.txt": "11\n"})
    git(project, "push", "origin", "HEAD:refs/heads/theirs")
    await shop.start(remote=str(remote), rules=SECRETS_DENIED)
    model.script = lambda heard: Say("Fine.") if heard.results or heard.is_task else Say(Use("show_changes"))
    await shop.slack.mention("!review theirs")
    await shop.app.idle()
    shown = model.heard[-1].last
    assert "-10\n+11" in shown and "`.env`" in shown and "rules deny them: 2" in shown and "hunter" not in shown


async def test_a_backup_has_the_worktrees_and_erasure_takes_a_persons_own(shop, configured, tmp_path):
    await shop.start()
    await shop.write(11)
    await shop.write(12, channel="DUANA")
    await asyncio.to_thread(back_up, shop.app.runtime.config, tmp_path / "backup.zip")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    config = configured(data_dir=elsewhere, database=None)
    await asyncio.to_thread(restore_backup, config, tmp_path / "backup.zip", replace=False)
    await asyncio.to_thread(erase_person, config, ["slack:UANA"], for_real=True)
    [left] = elsewhere.glob("worktrees/shop/*/price.txt")
    assert "-10\n+11" in git(left.parent, "diff") and len(list(elsewhere.glob("worktrees/shop/*.git"))) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"remote": "https://ana:secret@example.org/a.git"}, "with no password"),
        ({"remote": "ext::sh -c x"}, "write it like"),
        ({"remote": "site/.git"}, "tools could write in"),
        ({"remote": "nowhere"}, "is not a folder"),
        ({"remote": "git@example.org:a.git", "worktrees": False}, "would have no effect"),
        ({"worktrees": True}, "has no .git folder with a commit"),
        ({"github": {"repository": "shop", "token": "t"}}, "OWNER/NAME"),
        ({"github": {"repository": "a/b", "token": ""}}, "it is empty"),
        ({"author": "Hand"}, "Name <name"),
    ],
)
def test_settings_that_can_not_work_are_refused(configured, project, settings, cause):
    (project / ".git").mkdir()
    with pytest.raises((StartError, ValidationError), match=cause):
        check_folders(configured(projects={"shop": {"path": project} | settings}))


def test_the_remote_follows_from_the_api(configured, project):
    def remote_of(**api):
        github = {"repository": "a/b", "token": "t"} | api
        return check_folders(configured(projects={"shop": {"path": project, "github": github}})).projects["shop"].remote

    assert remote_of() == "https://github.com/a/b.git"
    assert remote_of(api_url="https://api.example.org/api/v3/") == "https://api.example.org/a/b.git"


async def test_doctor_tries_the_remote_and_the_token(configured, project, github, tmp_path):
    async def found(**settings):
        config = configured(projects={"shop": {"path": project} | settings})
        [check] = doctor.project_checks(DoctorContext(config, tmp_path, FileReader(BlobStore(tmp_path)))).values()
        return [f"{each.level}: {each.message}" async for each in check]

    assert await found(github=github.settings) == [
        f"ok: each thread gets a worktree from main of {github.url}/acme/shop.git",
        "ok: the token can read the pull requests of acme/shop",
    ]
    by_git, by_api = await found(github=github.settings | {"token": "another"})
    assert by_git.startswith("fault: no worktree can be made") and "401: Bad credentials" in by_api
    (project / ".git").rename(project / "moved")
    (project / ".git").write_text("gitdir: moved\n")
    assert "all threads work in the folder itself" in (await found())[0] and not await found(worktrees=False)


async def test_without_this_feature_no_tool_reaches_a_project_that_needs_worktrees(shop, project, monkeypatch):
    monkeypatch.setattr(Settings, "features", tuple(each for each in Settings.features if each is not CodingFeature))
    await shop.start()
    calls = Use("read_file", path="price.txt"), Use("write_file", path="price.txt", content="11\n")
    results = await shop.use(*calls, Use("shell", command="echo 12 > price.txt"))
    assert len(results) == 3 and all("the project needs worktrees" in result for result in results)
    assert (project / "price.txt").read_text() == "10\n"
