"""A team's day on each platform: a file, a task that is steered and stopped, an alert, a restart and a digest.

Ana asks, Ben is on call, and Cy is on call and an admin. `pytest -s` prints every message that the bot sent.
"""

import asyncio
import io
from dataclasses import dataclass

import aiohttp
import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.real.matrix_user import MatrixUser
from tests.support.waiting import until

TOKEN = "a-long-token"
ORDERS = b"day,orders\nmon,120\ntue,31\n"


@dataclass
class Shown:
    where: str
    text: str
    footer: str
    mentions: list


class OnSlack:
    def __init__(self, slack):
        self.slack = slack
        self.ids = {"Ana": "slack:UANA", "Ben": "slack:UBEN", "Cy": "slack:UCY"}
        self.place = "slack:#ops"
        self.config = {"slack": slack_config(slack)}

    async def gather(self):
        pass

    async def mention(self, name, text, file=None):
        files = {"files": [self.slack.file("orders.csv", file, "text/csv")]} if file else {}
        return await self.slack.mention(text, user=f"U{name.upper()}", channel="COPS", **files)

    async def say(self, name, text, thread=None):
        return await self.slack.say(text, f"U{name.upper()}", "COPS", thread)

    async def approve(self, name):
        await self.slack.click(await until(self.slack.prompt), "Approve", user=f"U{name.upper()}")

    async def shown(self):
        def where(post):
            return f"to {post.to[1:].title()}" if post.to else post.thread or post.channel

        posts = sorted([*self.slack.posts(), *self.slack.private], key=lambda post: post.ts)
        return [Shown(where(p), p.text, p.footer, [each[1:].title() for each in p.mentions]) for p in posts]


class OnMatrix:
    def __init__(self, team, cy):
        self.people = {"Ana": team.ana, "Ben": team.ben, "Cy": cy}
        self.ids = {name: f"matrix:{person.id}" for name, person in self.people.items()}
        self.alias = f"#ops-{cy.id[1:]}"
        self.place = f"matrix:{self.alias}"
        self.config = team.config

    async def gather(self):
        ana, *others = self.people.values()
        self.room = await ana.open_room(*others)
        await ana.client.room_put_alias(self.alias, self.room)

    async def mention(self, name, text, file=None):
        person = self.people[name]
        if not file:
            return await person.mention(self.room, text)
        uploaded, keys = await person.client.upload(io.BytesIO(file), encrypt=True, filesize=len(file))
        content = {"msgtype": "m.file", "filename": "orders.csv", "file": keys | {"url": uploaded.content_uri}}
        return await person.say(self.room, f"Hand: {text}", **content, **{"m.mentions": {"user_ids": [person.bot_id]}})

    async def say(self, name, text, thread=None):
        return await self.people[name].say(self.room, text, thread)

    async def approve(self, name):
        person = self.people[name]
        await person.react(await until(lambda: person.prompt(self.room)), "✅")

    async def shown(self):
        names, shown = {person.id: name for name, person in self.people.items()}, []
        for name, person in self.people.items():
            for dm in list(person.client.invited_rooms):
                await person.client.join(dm)
            for post in list(person.seen.values()):
                if post.sender == person.bot_id and (post.room != self.room or name == "Ana"):
                    where = post.thread or post.room if post.room == self.room else f"to {name}"
                    mentions = [names[each] for each in post.content.get("m.mentions", {}).get("user_ids", ())]
                    shown.append(Shown(where, post.text, post.footer, sorted(mentions)))
        return shown


class Day:
    def __init__(self, chat, bot, model):
        self.chat, self.bot, self.model = chat, bot, model

    async def seen(self, words):
        async def found():
            return next((each for each in await self.chat.shown() if words in f"{each.text}\n{each.footer}"), None)

        return await until(found)

    async def spend(self):
        chat, ids = self.chat, self.chat.ids
        two_on_call = {"tools": ["ledger__restart"], "action": "ask", "approvers": ["role:oncall"], "quorum": 2}
        alerts = {"verify": "bearer", "secret": TOKEN, "deliver_to": chat.place, "title": "🔥 **{{ body.alert }}**"}
        self.bot.configure(
            **model_config(self.model) | chat.config | {"access": {"users": [*ids.values()], "admins": [ids["Cy"]]}},
            mcp=self.bot.ledger,
            roles={"oncall": [ids["Ben"], ids["Cy"]]},
            rules=[two_on_call, {"name": "batches", "tools": ["ledger__append"], "action": "allow"}],
            webhooks={"alerts": alerts | {"prompt": "{{ body.alert }} is firing. Mend it."}},
        )
        await self.bot.start()
        await chat.gather()
        try:
            await self.a_question_with_a_file()
            await self.a_task_that_is_steered_and_stopped()
            await self.an_alert_that_needs_two_approvals_across_a_restart()
            await self.a_digest_from_chat()
            await self.bot.settled()
        finally:
            for each in await chat.shown():
                print(f"\n[{each.where}] {' '.join(each.mentions)}\n{each.text}\n    ~ {each.footer}")
        assert self.bot.entries == ["batch 1", "batch 2", "restart checkout"]
        # Nothing came twice, and nothing that the day did not look for.
        assert len(await chat.shown()) == 18

    async def a_question_with_a_file(self):
        self.model.answers(Say("Tuesday, with 31 orders."))
        asked = await self.chat.mention("Ana", "which day was slow?", ORDERS)
        assert (await self.seen("Tuesday, with 31 orders.")).where == asked
        assert "tue,31" in self.model.heard[-1].said

    async def a_task_that_is_steered_and_stopped(self):
        chat, bot, steered = self.chat, self.bot, asyncio.Event()
        self.model.answers(
            Say("I will move the orders in batches.", Use("ledger__append", entry="batch 1")),
            Say(steered, "Batch 1 is moved.", Use("ledger__lines", count=1, of="orders")),
            Say("I will leave the archive out.", Use("ledger__append", entry="batch 2", linger=600)),
        )
        task = await chat.mention("Ana", "move the orders to the new table")
        await until(lambda: self.model.heard[-1].results)
        await chat.say("Ana", "leave the archive out", task)
        await until(lambda: bot.query("SELECT 1 FROM inputs"))
        steered.set()
        await until(lambda: "batch 2" in bot.entries)
        assert self.model.heard[-1].last == "Ana: leave the archive out"
        await self.seen("Batch 1 is moved.")

        await chat.say("Ben", "!status", task)
        await self.seen("**Turn:** running `ledger__append`; Ana asked")
        await chat.say("Ben", "!stop", task)
        assert (await self.seen("Stopped by Ben.")).text == "I will leave the archive out."
        assert (await self.seen("`ledger__append` was cut off")).where == task
        await chat.say("Ana", "!trace", task)
        trace = await self.seen("outcome unknown after")
        assert trace.where == "to Ana" and "(rule: batches)" in trace.text

    async def an_alert_that_needs_two_approvals_across_a_restart(self):
        chat, bot, restart = self.chat, self.bot, Use("ledger__restart", service="checkout")
        self.model.answers(Say("The workers are stuck.", restart), Say("Checkout is back."))
        sent = {"json": {"alert": "CheckoutDown"}, "headers": {"Authorization": f"Bearer {TOKEN}"}}
        async with aiohttp.request("POST", f"{bot.url}/hooks/alerts", **sent) as response:
            assert response.status == 202
        prompt = await self.seen("!approve")
        assert prompt.mentions == ["Ben", "Cy"] and "checkout" in prompt.text
        await self.seen("🔥 **CheckoutDown**")

        await chat.approve("Ana")
        assert (await self.seen("can't decide")).where == "to Ana"
        await chat.approve("Ben")
        await self.seen("Approved by Ben; 1 more needed.")
        await chat.say("Cy", "yes", prompt.where)
        await self.seen("A plain yes approves nothing.")
        await bot.settled()

        await bot.restart()
        await chat.say("Ana", "!status", prompt.where)
        await self.seen("approved so far by Ben")
        assert "restart checkout" not in bot.entries
        await chat.approve("Cy")
        assert (await self.seen("Checkout is back.")).where == prompt.where
        await self.seen("Approved by Ben and Cy.")

    async def a_digest_from_chat(self):
        chat = self.chat
        digest = Use("schedule", name="digest", prompt="Sum up yesterday's incidents.", cron="0 9 * * mon-fri")
        self.model.answers(Say(digest), Say("It is set."), Say("One incident: checkout was down."))
        asked = await chat.mention("Ana", "every weekday at 9, post a digest of the incidents")
        prompt = await self.seen("At 09:00 on Monday through Friday")
        assert "Its task:\n\n```\nSum up yesterday's incidents.\n```" in prompt.text and "```json" not in prompt.text
        await chat.approve("Ana")
        await self.seen("It is set.")
        await chat.say("Ben", "!jobs run digest", asked)
        await self.seen("Only Ana or an admin can run `digest.")
        await chat.say("Ana", "!jobs run digest", asked)
        await self.seen("is running now.")
        assert (await self.seen("**digest**\n\nOne incident: checkout was down.")).where != asked


async def test_a_day_on_slack(bot, slack, model):
    await Day(OnSlack(slack), bot, model).spend()


@pytest.mark.timeout(900)  # The first run installs Synapse.
async def test_a_day_on_matrix(bot, team, synapse, model, tmp_path):
    cy = MatrixUser(synapse, await synapse.register("Cy"), team.hand.user_id, tmp_path)
    for account in (team.hand, cy.account):
        await synapse.lift_limit(account)
    async with cy.online():
        await Day(OnMatrix(team, cy), bot, model).spend()
