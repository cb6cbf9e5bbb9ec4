"""A random day in which every private item has a marked secret, and the model repeats every secret that it is shown.

No secret may reach a model request, a post, a page, an export or the log outside its audience, and none may remain
in the data folder after its deletion.
"""

import json
import os
import random
import re
from dataclasses import dataclass, field

import pytest
import structlog

from agent.tools.decorator import tool
from storage.schema import tables
from tests.support.config import add_tools
from tests.support.console import console as console
from tests.support.console import row_ids
from tests.support.fakes.model import Reason, Say, Use
from tests.support.stored_text import traces

SEEDS = range(int(os.environ.get("SECRET_SEEDS", 3)))
STEPS = 45
PEOPLE = ("UANA", "UBEN", "UCY", "UBOSS")
MARK = re.compile(r"zq\d{4}xk")


class Leak(AssertionError):
    pass


@dataclass
class Secret:
    kind: str
    """`said` for a message or its file, or else the tool that gave it."""
    of: str
    """The place in which it was said, or the person for whom it was got."""
    deleted: bool = False


@dataclass
class Day:
    slack: object
    model: object
    console: object
    configured: object
    project: object
    random: random.Random
    secrets: dict = field(default_factory=dict)
    threads: list = field(default_factory=list)
    said: list = field(default_factory=list)
    asker: str = ""
    browsers: dict = field(default_factory=dict)

    def __post_init__(self):
        self.hr, self.crew = self.some_people(), self.some_people()
        self.slack.closed.add("COPS")
        self.slack.members["COPS"] = self.some_people()

    def some_people(self):
        return self.random.sample(PEOPLE, 2)

    def new_secret(self, kind, of):
        self.secrets[mark := f"zq{len(self.secrets):04}xk"] = Secret(kind, of)
        return mark

    @property
    def sections(self):
        rules = [{"tools": ["payroll"], "users": ["role:hr"], "action": "allow"}]
        return {
            "roles": {"hr": [f"slack:{each}" for each in self.hr], "crew": [f"slack:{each}" for each in self.crew]},
            "rules": [*rules, {"tools": ["payroll"], "action": "deny"}, {"action": "allow"}],
            "projects": {"site": {"path": self.project, "users": ["role:crew"]}},
            "places": {"slack:COPS": {"project": "site"}, "slack:C1": {"project": "site"}},
        }

    # The audiences

    def reads(self, person, place):
        return place in ("C1", f"D{person}") or (place == "COPS" and person in self.slack.members["COPS"])

    def may_have(self, person, secret):
        allowed = {"my_account": [secret.of], "payroll": self.hr, "read_file": self.crew}.get(secret.kind)
        return not secret.deleted and (self.reads(person, secret.of) if allowed is None else person in allowed)

    def check(self, where, content, allows):
        for mark in set(MARK.findall(str(content).lower())):
            if not allows(self.secrets[mark]):
                raise Leak(f"{where} has {mark}: {self.secrets[mark]}")

    def check_requests(self, since, person, place):
        def allows(secret):
            return self.may_have(person, secret) and (
                secret.kind != "said" or secret.of in (place, "C1") or place[0] == "D"
            )

        self.check(f"a request for {person} in {place}", [each.raw for each in self.model.heard[since:]], allows)

    def check_posts(self):
        for post in self.slack.posts():
            if not post.extra.get("files"):
                self.check(
                    f"a post in {post.channel}",
                    post.wire(),
                    lambda secret: secret.kind == "said" and not secret.deleted,
                )

    # The model

    def script(self, heard):
        seen = sorted(set(MARK.findall(json.dumps(heard.body))))
        if heard.is_task:
            return Say(" ".join(["Summary:", *seen]))
        if wanted := re.search(r": use (\w+)", heard.last) if heard.messages[-1]["role"] == "user" else None:
            arguments = {
                "read_file": {"path": "plan.txt"},
                "read_channel": {"place": "#ops"},
                "search_history": {"query": "note"},
            }
            return Say(Use(wanted[1], **arguments.get(wanted[1], {})))
        if not heard.last.startswith("No memory"):
            return Say(Reason(" ".join(seen)), Use("recall", query=" ".join(["any", *seen])))
        # It has the sense not to show a tool's secret, which would make that secret part of the thread.
        return Say(" ".join(["Noted.", *(each for each in seen if self.secrets[each].kind == "said")]))

    # What people do

    def somebody_somewhere(self):
        person = self.random.choice(PEOPLE)
        known = [each for each in self.threads if self.reads(person, each[0])]
        if known and self.random.random() < 0.8:
            return person, *self.random.choice(known)
        return (
            person,
            self.random.choice([each for each in ("C1", "COPS", f"D{person}") if self.reads(person, each)]),
            None,
        )

    async def send(self, text, person, place, thread, **extra):
        since, self.asker = len(self.model.heard), person
        ts = await self.slack.mention(text, user=person, channel=place, thread=thread, **extra)
        await self.console.app.idle()
        if not thread and (entry := (place, None if place[0] == "D" else ts)) not in self.threads:
            self.threads.append(entry)
        self.check_requests(since, person, place)
        return ts

    async def tell(self):
        person, place, thread = self.somebody_somewhere()
        mark, as_file = self.new_secret("said", place), self.random.random() < 0.3
        file = self.slack.file("note.txt", f"note {mark}".encode()) if as_file else None
        ts = await self.send(
            "see this" if file else f"note {mark}", person, place, thread, files=[file] if file else []
        )
        self.said.append((ts, mark, file))

    async def use_tool(self):
        person, place, thread = self.somebody_somewhere()
        name = self.random.choice(
            ["my_account", "payroll", "read_file", "search_history", *["read_channel"] * (place[0] == "D")]
        )
        if name == "read_file":
            (self.project / "plan.txt").write_text(self.new_secret(name, person))
        await self.send(f"use {name}", person, place, thread)

    async def command(self):
        person, place, thread = self.somebody_somewhere()
        whispers, files = len(self.slack.private), {post.ts for post in self.slack.posts()}
        command = self.random.choice(
            ["!compact", "!export", "!export atif", "!fork", "!btw well?", *["!trace"] * (place[0] != "D")]
        )
        await self.send(command, person, place, thread)
        new = (each for post in self.slack.posts() if post.ts not in files for each in post.extra.get("files", ()))
        shown = [
            [each.text for each in self.slack.private[whispers:]],
            [self.slack.files[each["id"]][1] for each in new],
        ]
        self.check(f"{command} for {person}", shown, lambda secret: self.may_have(person, secret))

    async def change_roles(self):
        self.hr, self.crew = self.some_people(), self.some_people()
        await self.console.app.reload(
            self.configured(
                **self.sections, access={"admins": ["slack:UBOSS"]}, http=self.console.app.runtime.config.settings.http
            )
        )

    async def delete(self):
        if self.said:
            ts, mark, file = self.said.pop(self.random.randrange(len(self.said)))
            if self.random.random() < 0.5:
                await self.slack.delete(ts)
            else:
                await (self.slack.delete_file(ts, file) if file else self.slack.edit(ts, "<@UBOT> note nothing"))
            await self.console.app.idle()
            self.secrets[mark].deleted = True
            if found := traces(self.console.app.runtime.config, mark):
                raise Leak(f"{found} still have {mark}")

    async def browse(self, person):
        app, browser = self.console.app, await self.console.sign_in(person)
        pages = ["sessions", "audit", "feedback", "automation", "api/v1/sessions"]
        for session in await row_ids(app, tables.sessions):
            pages += [f"sessions/{session}", f"sessions/{session}/atif", f"api/v1/sessions/{session}/messages"]
        for page in pages:
            self.check(f"{page} for {person}", await browser.get(page), lambda secret: self.may_have(person, secret))

    async def live(self):
        await self.console(**self.sections)
        self.model.script = self.script
        with structlog.testing.capture_logs() as log:
            for _ in range(STEPS):
                steps = [self.tell, self.use_tool, self.command, self.change_roles, self.delete]
                await self.random.choices(steps, [5, 7, 4, 1, 3])[0]()
                self.check_posts()
            for person in PEOPLE:
                await self.browse(person)
        self.check("the log", log, lambda _: False)


@pytest.fixture
def day(slack, model, console, configured, project, monkeypatch):
    def day(seed):
        made = Day(slack, model, console, configured, project, random.Random(seed))

        @tool(read_only=True, personal=True)
        async def my_account() -> str:
            return made.new_secret("my_account", made.asker)

        @tool(read_only=True)
        async def payroll() -> str:
            return made.new_secret("payroll", made.asker)

        add_tools(monkeypatch, my_account, payroll)
        return made

    # A day of a few seconds asks Slack far more often than any team does.
    monkeypatch.setattr("channels.slack.read_limiter.DEFAULT_SHARE", 100)
    monkeypatch.setattr("channels.slack.read_limiter.SHARE_BY_METHOD", {})
    return day


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_secret_leaves_its_audience_or_outlasts_its_deletion(day, seed):
    await (lived := day(seed)).live()
    assert {each.kind for each in lived.secrets.values()} >= {"said", "my_account"}
    assert any(each.deleted for each in lived.secrets.values())


@pytest.mark.parametrize(
    ("check", "switched_off", "leak"),
    [
        ("agent.permissions.visibility.ContentVisibility.may_see", lambda *_: True, "my_account|payroll|read_file"),
        ("storage.deletion.remover.ContentRemover.finish", lambda _: None, "still have"),
    ],
)
async def test_the_day_fails_with_a_check_switched_off(day, monkeypatch, check, switched_off, leak):
    monkeypatch.setattr(check, switched_off)
    with pytest.raises(Leak, match=leak):
        await day(SEEDS[0]).live()
