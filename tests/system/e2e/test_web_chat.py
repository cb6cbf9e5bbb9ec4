"""The web chat in headless Chromium, and its door."""

import os
import re
from pathlib import Path

import aiohttp
from playwright.async_api import expect

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config


async def send(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def test_the_demo_takes_a_newcomer_through_a_tool_an_approval_and_a_steer(bot, page):
    await bot.start()
    await page.goto(bot.link)
    await expect(page.locator("#model")).to_have_text("demo (a script, not a real model)")
    await page.get_by_role("button", name="Say hello").click()
    await expect(page.locator(".reply[aria-busy=true]")).to_contain_text("Hello!")
    await expect(page.locator(".prompt")).to_contain_text("save_note")
    await expect(page.locator(".reply .note")).to_have_text("✓ current_time · demo (a script, not a real model)")
    await expect(page.locator("#sessions")).to_contain_text("Hello!")
    await page.screenshot(path=(shots := Path(os.environ.get("SCREENSHOTS", bot.folder))) / "web-chat.png")

    await bot.restart()
    await page.get_by_role("button", name="Approve", exact=True).click()
    await expect(page.locator(".prompt .note")).to_have_text("Approved by Operator.")
    await expect(page.locator(".reply").last).to_contain_text("Last, steering")
    await send(page, "Try Tokyo")
    await expect(page.locator(".reply").last).to_contain_text(re.compile("In Tokyo it is .* JST.*OPENAI_API_KEY", re.S))
    await expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    assert (bot.folder / "data/demo-notes.txt").read_text() == "Threadhand asked me first.\n"

    await page.get_by_role("link", name="Calls and cost").click()
    await page.locator("summary", has_text="save_note").click()
    await expect(page.locator("details[open]")).to_contain_text("Approved by Operator.")
    await page.screenshot(path=shots / "console-transcript.png")
    await page.get_by_role("link", name="Chat").click()
    await expect(page.locator("#items > li")).to_have_class(["said", "reply", "prompt", "reply", "said", "reply"])
    await page.get_by_role("button", name="New session").click()
    await expect(page.locator("#items > li")).to_have_text([re.compile("This is a new session")])


async def test_markup_from_the_person_and_the_model_stays_text(bot, page, model):
    markup = '<img src=x onerror="document.title=1"><script>document.title=2</script>'
    model.answers(Say(f"{markup} ![a]({model.url}/a.png) [b](javascript:alert(1)) **bold**"))
    bot.configure(**model_config(model))
    await bot.start()
    await page.goto(bot.link)
    await send(page, markup)
    await expect(page.locator(".reply strong")).to_have_text("bold")
    await expect(page.locator(".said")).to_have_text(markup)
    await expect(page.locator(".reply")).to_contain_text(markup)
    assert await page.locator("#items :is(img, script, a[href^=javascript])").count() == 0


async def test_a_link_works_once_and_nothing_works_without_its_cookie(bot):
    def browser():
        return aiohttp.ClientSession(bot.url, cookie_jar=aiohttp.CookieJar(unsafe=True))

    await bot.start()
    message = {"id": "1", "text": "!help"}
    async with browser() as first, browser() as second:
        assert (await first.get(bot.link)).status == 200
        for request in (second.get(bot.link), second.get("/"), second.get("/chat/events")):
            assert (await request).status == 401
        assert (await second.post("/chat/messages", json=message)).status == 401
        assert (await first.post("/chat/messages", data=message)).status == 415
        blank = await first.post("/chat/messages", json=message | {"text": " "})
        assert (blank.status, (await blank.json())["code"]) == (400, "invalid")
        assert not bot.query("SELECT 1 FROM inbox")

        assert (await second.get((await bot.run("login", "--revoke-all")).stdout.strip())).status == 200
        assert (await first.get("/")).status == 401
        assert (await second.post("/chat/messages", json=message)).status == 202


async def test_a_question_has_buttons_and_a_sent_file_is_a_download_for_its_reader_alone(bot, page, model):
    question = Use("ask_user", question="Which **format**?", choices=["A page", "<b>CSV</b>"])
    model.answers(Say(question), Say(Use("send_file", name="é.html", text="<script>1</script>")), Say("Sent."))
    bot.configure(**model_config(model))
    await bot.start()
    await page.goto(bot.link)
    await send(page, "export it")
    await expect(page.get_by_role("button", name="<b>CSV</b>")).to_be_visible()
    await page.screenshot(path=bot.folder / "question.png")
    await page.get_by_role("button", name="A page").click()
    await expect(page.locator(".question .note")).to_have_text("Operator answered: A page")
    async with page.expect_download() as downloading:
        await page.get_by_role("link", name="é.html").click()
    download = await downloading.value
    assert (await download.path()).read_text() == "<script>1</script>"
    async with aiohttp.request("GET", download.url) as stranger:
        assert stranger.status == 401
