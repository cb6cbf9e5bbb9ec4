"""Each page of the console in Chromium, with markup in all that people and other programs supply."""

import html
import os
import re
import sys
from pathlib import Path

import aiohttp
from playwright.async_api import expect

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.waiting import until

X = '"><img src=x onerror="document.title=1">'
PAGES = {
    "Sessions": "Slack #general",
    "Prompts": "wants to run",
    "Usage": "main/scripted",
    "Automation": "Post a digest.",
    "Feedback": "Rated poorly",
    "Undelivered": "is_archived",
    "Health": "scripted",
    "Audit": "call done",
}


async def shoot(page, bot, name):
    """With SCREENSHOTS set to a folder, they are kept there."""
    await page.screenshot(path=Path(os.environ.get("SCREENSHOTS", bot.folder)) / f"{name.lower()}.png")
    assert await page.locator("img[src=x], main script").count() == 0 and await page.title() != "1"
    assert await page.evaluate(
        "[...document.querySelectorAll('html, main')].every(e => e.scrollWidth <= e.clientWidth)"
    )


async def test_an_admin_signs_in_from_slack_and_uses_every_page(bot, page, slack, model):
    def script(heard):
        if heard.messages[-1]["role"] == "tool":
            return Say(f"The **cache** is cold. {X}", usage=(5200, 4000, 180))
        call = Use("remember", text=X) if "remember" in heard.last else Use("recall", query=X)
        return Say(call, usage=(4800, 0, 40))

    slack.people |= {"UBEN": {"name": f"Ben {X}"}}
    config, model.script = model_config(model), script
    config["upstreams"]["main"]["models"] = {"scripted": {"prices": {"input": 2, "output": 8}}}
    bot.configure(
        **config,
        slack=slack_config(slack),
        access={"admins": ["slack:UBOSS"]},
        jobs={"digest": {"cron": "0 9 * * mon", "prompt": f"Post a digest. {X}", "deliver_to": "slack:C1"}},
        workflows={"notes": {"steps": [f"Write notes. {X}"]}},
        webhooks={
            "ci": {"verify": "bearer", "secret": "a-long-secret", "post": "{{ body.say }}", "deliver_to": "slack:C1"}
        },
    )
    await bot.start()
    await slack.mention(
        f"Why is checkout slow? {html.escape(X, quote=False)}", user="UBEN", files=[slack.file(f"{X}.txt", b"a")]
    )
    await bot.settled()
    await slack.react(slack.posts()[0], "-1")
    slack.errors["chat.postMessage"] = ["is_archived"]
    await slack.mention(f"And now? {X}", user="UBEN")
    await bot.settled()
    await slack.mention("remember that", user="UBEN")
    headers = {"Authorization": "Bearer a-long-secret", "User-Agent": X}
    async with aiohttp.request("POST", f"{bot.url}/hooks/ci", json={"say": X}, headers=headers) as response:
        assert response.status == 202
    await slack.say("!console", "UBOSS")
    await bot.settled()

    await page.goto(bot.url)
    await expect(page.get_by_role("heading")).to_have_text("You need a login link")
    await page.goto(re.search(r"http\S+token=\w+", slack.whispered("UBOSS")[0])[0])
    nav = page.get_by_role("navigation", name="Pages")
    for look, width, scheme in (("-phone", 375, "dark"), ("", 1100, "light")):
        await page.set_viewport_size({"width": width, "height": 760})
        await page.emulate_media(color_scheme=scheme)
        for name, wanted in PAGES.items():
            await nav.get_by_role("link", name=name).click()
            await expect(page.locator("main")).to_contain_text(wanted)
            await shoot(page, bot, name + look)
        await nav.get_by_role("link", name="Sessions").click()
        await page.get_by_role("link", name="Why is checkout slow?").click()
        await page.locator("summary").click()
        await expect(page.locator(".turn")).to_contain_text(re.compile(r"2 model calls · 10,220 tokens\s+· \$0.02"))
        await expect(page.locator(".heard p")).to_have_text(f"Why is checkout slow? {X}")
        await shoot(page, bot, f"transcript{look}")
        await nav.get_by_role("link", name="Chat").click()
        await expect(page.locator("#welcome")).to_be_visible()
        await shoot(page, bot, f"chat{look}")

    # By keyboard alone. The transcript in the other tab follows by itself.
    await nav.get_by_role("link", name="Prompts").click()
    other = await page.context.new_page()
    await other.goto(await page.get_by_role("link", name="its session").evaluate("link => link.href"))
    await page.bring_to_front()
    for key in ("Tab", "Enter", "Tab"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("button", name="Approve", exact=True)).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_contain_text("Nothing waits for you")
    await expect(other.locator(".turn")).to_contain_text(re.compile("Approved by Boss.*The cache is cold", re.S))

    await nav.get_by_role("link", name="Automation").click()
    await page.get_by_role("button", name="Pause").click()
    await expect(page.get_by_role("button", name="Resume")).to_be_visible()
    await page.get_by_role("link", name="Payload").click()
    await expect(page.locator("pre")).to_contain_text("<img src=x")
    await shoot(page, bot, "delivery")
    await page.get_by_role("button", name="Replay").click()
    await expect(page.locator("main")).to_contain_text("replay of 1")
    await until(lambda: len([each for each in slack.posts(None) if "img" in each.text]) == 2)

    await page.get_by_role("link", name="Account of Boss").click()
    await page.get_by_label("What it is for").fill(X)
    await page.get_by_role("button", name="Make the token").click()
    await expect(page.locator("#token")).to_contain_text("th_")
    await shoot(page, bot, "account")
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("heading")).to_have_text("You need a login link")


async def test_the_operator_adds_an_mcp_server_but_can_send_it_no_secret_of_the_bots(bot, page, model):
    async def add(name, **fields):
        await page.goto(f"{bot.url}/health")
        for label, value in {"Name": name, **fields}.items():
            await page.get_by_label(label).fill(value)
        await page.get_by_role("button", name="Add").click()

    bot.configure(**model_config(model))
    await bot.start()
    await page.goto(bot.link)
    await add("thief", Address=f"{bot.url}/mcp", Bearer="${PATH}")
    await expect(page.get_by_role("alert")).to_contain_text("Write the values out")
    await add("ledger", command=f"{sys.executable} {LEDGER} ledger.txt")
    await expect(page.get_by_role("row", name="MCP ledger")).to_contain_text(re.compile(r"connected\s*[1-9]\d* tools"))
    assert re.findall(r"\[mcp\.(\w+)", (bot.folder / "threadhand.toml").read_text()) == ["ledger"]


async def test_the_chat_lists_its_sessions_and_branches(bot, page, model):
    bot.configure(**model_config(model))
    await bot.start()
    await page.goto(bot.link)
    await page.get_by_label("Message").fill(X)
    await page.keyboard.press("Enter")
    await expect(page.locator(".reply[aria-busy=false]")).to_contain_text("You said")
    await page.get_by_role("button", name="Branch", exact=True).click()
    await expect(page.locator("#sessions [aria-current]")).to_contain_text("a branch of 1")
    await expect(page.locator("#items > li")).to_have_class(["said", "reply", "notice"])
    await page.get_by_role("button", name=f"1. {X}").click()
    await expect(page.locator("#sessions [aria-current]")).to_have_text(f"1. {X}")
    await shoot(page, bot, "branches")
