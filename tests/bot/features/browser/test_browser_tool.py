"""The tool `browser`, with real Chromium. Every server is the test's own, on loopback."""

import asyncio
import io
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from PIL import Image

from agent.util import process_tree
from bot.app.application import run_app
from bot.cli.doctor.runner import run_checks
from bot.config.base import StartError
from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.real.programs import require
from tests.support.waiting import until

SHOP = """<title>The `shop` <!channel></title><body style="background: #0f0">
<form method=post action=/order><label>Name <input name=name></label>
<select name=size aria-label=Size><option>Small<option>Large</select><button>Order</button></form>
<ul><li>Tea <button onclick="hit('tea'); this.parentNode.remove()">Remove</button>
<li>Jam <button onclick="hit('jam'); this.parentNode.remove()">Remove</button>
<li>Oil <button onclick="hit('oil'); this.parentNode.remove()">Remove</button></ul>"""
ODD = """<button onclick="confirm('Sure?') && hit('sure')">Wipe</button><button disabled>Off</button>
<a href=/file>File</a><input type=file aria-label=Upload><input type=number aria-label=Count>
<a href="file:///etc/passwd">Local</a><a href="chrome://version">Inner</a><a href=/tab target=_blank>Tab</a>
<iframe sandbox loading=lazy style="margin-top: 9999px" src=/never></iframe><script>open('/tab?unasked')</script>"""
PROBES = """<img src="FAR/image"><iframe src="FAR/frame"></iframe><img src="/to?url=FAR/redirect"><script>
const far = "FAR", peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:UDP"}]})
const ended = (each, ...events) => new Promise(done => events.forEach(name => each.addEventListener(name, done)))
const code = `fetch("${far}/worker").finally(() => postMessage(0))`
peer.createDataChannel("")
Promise.allSettled([
  fetch(far + "/fetch"),
  ended(new WebSocket(far.replace("http", "ws") + "/socket"), "close"),
  ended(new Worker(URL.createObjectURL(new Blob([code]))), "message"),
  navigator.serviceWorker.register("/service.js?" + far).then(() => navigator.serviceWorker.ready),
  new WebTransport("https://127.0.0.1:UDP").ready,
  peer.setLocalDescription(),
  ended(window, "load"),
]).then(() => hit("probed"))</script>"""
SERVICE = "oninstall = event => event.waitUntil(fetch(location.search.slice(1) + '/service').catch(() => 0))"


@pytest.fixture(autouse=True)
def chromium():
    require("chromium", "chromium-browser", "google-chrome", package="chromium")


@pytest.fixture
async def site():
    """Gives the URL of a path. `localhost` is listed, and the same server by its number is not."""

    def site(path, host="localhost"):
        return url.replace("127.0.0.1", host) + path

    async def answer(request):
        site.asked.append(request.path_qs)
        page = site.pages.get(request.path, "")
        match request.path:
            case "/to":
                raise web.HTTPFound(request.query["url"])
            case "/file":
                return web.Response(body=b"x", headers={"Content-Disposition": "attachment"})
            case "/service.js":
                return web.Response(text=SERVICE, content_type="text/javascript")
            case "/order":
                site.orders.append(dict(await request.post()))
                page = "<h1>Thank you</h1>"
            case "/visits":
                page = f"<p>Visits: {len(visits := request.cookies.get('visits', '') + 'x')}"
                page += f"<script>document.cookie = 'visits={visits}'</script>"
            case "/words":
                await (socket := web.WebSocketResponse()).prepare(request)
                await socket.send_str(await site.words.get())
                return socket
            case "/never":
                await asyncio.Future()
        return web.Response(text=f"<script>hit = n => fetch('/hit/' + n)</script>{page}", content_type="text/html")

    site.asked, site.orders, site.words = [], [], asyncio.Queue()
    site.pages = {
        "/": SHOP,
        "/odd": ODD + "<section aria-label=Deep>x" * 300,
        "/tab": "<button onclick=window.close()>Close</button>",
    }
    site.hits = lambda: [each.removeprefix("/hit/") for each in site.asked if each.startswith("/hit/")]
    async with serving([web.route("*", "/{path:.*}", answer)]) as url:
        yield site


@pytest.fixture
def sections(model):
    def sections(allow=True, **others):
        rules = [{"tools": ["browser"], "action": "allow"}] * allow
        web = {"domains": ["localhost"], "private": ["localhost"]}
        return model_config(model, tools=["browser"]) | {"web": web, "rules": rules} | others

    return sections


def visit(url):
    return Use("browser", action="open", url=url)


def click(url, element, **more):
    return Use("browser", action="click", url=url, element=element, **more)


def enter(url, element, text, **more):
    return Use("browser", action="type", url=url, element=element, text=text, **more)


SNAPSHOT, SCREENSHOT = (Use("browser", action=each) for each in ("snapshot", "screenshot"))


def drivers(root=None):
    """The processes that hold a browser, each with its folder."""
    found = {}
    for each in process_tree.list_processes(root or os.getpid()):
        if (words := proc(each.pid, "cmdline").split("\0"))[2:3] == ["bot.features.browser.driver.main"]:
            found[each.pid] = Path(words[3])
    return found


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


async def test_looking_runs_unasked_and_a_write_waits_for_a_prompt_in_plain_words(
    start, slack, model, use, site, sections
):
    app, url = await start(**sections(allow=False)), site("/")
    opened, again, _ = await use(app, visit(url), SNAPSHOT, SCREENSHOT)
    thread = use.thread
    assert "This is a new browser" in opened and opened.endswith(again) and '- textbox "Name"\n' in again
    [(name, picture, where)] = slack.shared()
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    assert (name, where, image.size) == ("the-shop-channel.png", thread, (1280, 720))
    assert image.getpixel((1000, 600)) == (0, 255, 0)

    jam = re.findall(r'button "Remove" #\w+', again)[1]
    assert not await use(app, click(url, jam), thread=thread)
    assert f'Click: button "Remove"\nBeside: Jam [this]\nAddress: {url}' in slack.prompt().text
    assert "<!channel>" not in slack.prompt().text
    await slack.click(slack.prompt(), "Deny")
    await app.idle()
    assert not site.hits()

    steps = (
        enter(url, 'combobox "Size"', "Large"),
        enter(url, 'textbox "Name"', "Zoë & <b>"),
        click(url, 'button "Order"'),
    )
    assert not await use(app, *steps, thread=thread)
    assert 'Type in: combobox "Size"' in slack.prompt().text
    for _ in steps:
        assert not site.orders
        await slack.click(slack.prompt(), "Approve for this session")
        await app.idle()
    assert site.orders == [{"name": "Zoë & <b>", "size": "Large"}]
    assert model.heard[-1].results[-1].startswith(f"Clicked.\n\nAddress: {site('/order')}")
    assert 'heading "Thank you"' in model.heard[-1].results[-1]


async def test_a_call_touches_only_the_element_and_the_page_that_it_names(start, use, site, sections):
    deny = {"tools": ["browser"], "arguments": {"element": '* "Order"'}, "action": "deny"}
    app, url = await start(**sections(rules=[deny, {"action": "allow"}])), site("/")
    site.pages["/"] += """<button id=b onclick="hit('turned')">Stay</button><script>
    new WebSocket('/words').onmessage = event => { b.innerText = event.data; hit('renamed') }</script>"""
    tea, jam, oil = re.findall(r'button "Remove" #\w+', (await use(app, visit(url)))[0])
    calls = [click(url, each) for each in (tea, tea, jam, oil, 'button "Oder"', ' button "Order"')]
    results = await use(app, *calls, click(site("/other"), 'button "Stay"'), thread=(thread := use.thread))
    assert site.hits() == ["tea", "jam", "oil"] and "no such element" in results[1]
    assert 'The nearest: button "Order"' in results[4] and "rules do not allow" in results[5]
    assert f"the open page, which is {url}" in results[6]

    site.words.put_nowait("Leave")
    await until(lambda: "renamed" in site.hits())
    [stale] = await use(app, click(url, 'button "Stay"'), thread=thread)
    assert "Nothing was done. The page has changed" in stale and "turned" not in site.hits()


async def test_dialogs_tabs_files_and_unfit_elements_are_dealt_with_and_named(start, use, site, sections):
    app, url = await start(**sections()), site("/odd")
    steps = [
        (visit("file:///etc/passwd"), "Only an http or https URL"),
        (visit(site("/file")), "downloads no files"),
        (visit(url), "A pop-up was closed"),
        (click(url, 'button "Wipe"'), '"Sure?", and was answered with Cancel'),
        (click(url, 'button "Wipe"', confirm=True), "answered with OK"),
        (click(url, 'button "Off"'), "It is disabled"),
        (enter(url, 'button "Wipe"', "x"), "It takes no text"),
        (enter(url, 'spinbutton "Count"', "many"), "takes only a number"),
        (click(url, 'link "File"'), "downloads no files"),
        (click(url, 'button "Upload"'), "uploads are off"),
        (click(url, 'link "Local"'), f"Address: {url}\n"),
        (click(url, 'link "Inner"'), f"Address: {url}\n"),
        (click(url, 'link "Tab"'), f"Address: {site('/tab')}\n"),
        (click(site("/tab"), 'button "Close"'), f"Address: {url}\n"),
    ]
    results = await use(app, *(call for call, _ in steps))
    assert [(told, result) for (_, told), result in zip(steps, results, strict=True) if told not in result] == []
    assert site.hits() == ["sure"]


@pytest.mark.parametrize("listed", [False, True])
async def test_the_guard_holds_for_every_connection_of_a_page(start, use, site, sections, listed):
    """With the address listed, each way arrives. So it is the guard that stops them, and no slip in the page."""
    datagrams = []
    ear = SimpleNamespace(
        connection_made=id, connection_lost=id, datagram_received=lambda data, _: datagrams.append(data)
    )
    udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: ear, ("127.0.0.1", 0))
    far = site("/far", "127.0.0.1")
    site.pages["/"] = PROBES.replace("FAR", far).replace("UDP", str(udp.get_extra_info("sockname")[1]))
    app = await start(**sections(web={"domains": ["*"], "private": ["localhost", *["127.0.0.1"] * listed]}))
    await use(app, visit(site("/")))
    await until(site.hits)
    direct, redirected = await use(app, visit(f"{far}/page"), visit(site(f"/to?url={far}/moved")), thread=use.thread)
    udp.close()
    ways = {"image", "frame", "redirect", "fetch", "socket", "worker", "service", "page", "moved"}
    assert {each[5:] for each in site.asked if each.startswith("/far/")} == (ways if listed else set())
    assert all(("127.0.0.1 is a private address" in each) is not listed for each in (direct, redirected))
    assert not datagrams


async def test_a_url_of_the_models_own_is_asked_about_and_a_listed_site_leads_to_no_other(
    start, slack, use, site, sections
):
    app = await start(**sections(web={"domains": ["localhost"], "private": ["127.0.0.0/8", "localhost"]}))
    given = site("/tab", "127.0.0.1")
    site.pages["/script"] = f"<script>location = '{given}?secret'</script>"
    assert "Close" in (await use(app, visit(f"{given}#a"), text=f"see {given}#a"))[0]
    results = await use(
        app, visit(site(f"/to?url={given}?secret")), visit(site("/script")), thread=(thread := use.thread)
    )
    assert all("redirects to another site" in each for each in results) and "/tab?secret" not in site.asked
    assert not await use(app, visit(f"{given}#secret"), thread=thread)
    assert "a URL can carry data out" in slack.prompt().text


async def test_each_session_has_its_own_browser_and_the_least_used_gives_way(start, use, site, sections):
    app, threads = await start(**sections(browser={"max_open": 2})), []
    for _ in range(2):
        assert "Visits: 1" in (await use(app, visit(site("/visits"))))[0]
        threads.append(use.thread)
    await app.reload(app.runtime.config)
    assert "Visits: 2" in (await use(app, visit(site("/visits")), thread=threads[0]))[0]
    await use(app, visit(site("/visits")))
    assert "No page is open" in (await use(app, SNAPSHOT, thread=threads[1]))[0]
    assert "Visits: 2" in (await use(app, SNAPSHOT, thread=threads[0]))[0]
    await until(lambda: len(drivers()) == 2)


async def test_changed_settings_close_the_browsers_unless_the_reload_is_refused(start, configured, use, site, sections):
    app = await start(**sections())
    await use(app, visit(site("/visits")))
    thread = use.thread
    clashing_tool = {"browser": {"description": "Has a name that is taken.", "url": site("/")}}
    with pytest.raises(StartError, match="is taken"):
        await app.reload(configured(**sections(browser={"max_open": 2}, tools=clashing_tool)))
    assert "Visits: 1" in (await use(app, SNAPSHOT, thread=thread))[0]

    await app.reload(configured(**sections(browser={"max_open": 2})))
    assert "No page is open" in (await use(app, SNAPSHOT, thread=thread))[0]
    await until(lambda: not drivers())


async def test_an_idle_browser_is_closed_and_leaves_nothing(start, use, site, sections):
    app = await start(**sections(browser={"idle": 0.1}))
    using = asyncio.create_task(use(app, visit(site("/"))))
    [folder] = (await until(drivers)).values()
    assert "Order" in (await using)[0]
    await until(lambda: not drivers() and not folder.exists())
    assert "No page is open" in (await use(app, SNAPSHOT, thread=use.thread))[0]


@pytest.mark.parametrize("stopped", [False, True])
async def test_a_click_that_is_cut_off_has_an_unknown_outcome_and_is_not_repeated(
    start, slack, use, site, sections, stopped
):
    app, url = await start(**sections()), site("/")
    site.pages["/"] = "<form method=post action=/never><button>Pay</button></form>"
    paying = asyncio.create_task(use(app, visit(url), click(url, 'button "Pay"')))
    await until(lambda: "/never" in site.asked)
    [(driver, folder)] = drivers().items()
    tree = process_tree.list_processes(driver)
    if stopped:
        await slack.say("!stop", thread=use.thread)
    else:
        os.kill(driver, signal.SIGKILL)
    await paying
    await until(lambda: not folder.exists() and not any(proc(each.pid, "cmdline") for each in tree))
    assert any("its outcome is unknown" in each for each in slack.finals())
    assert not await use(app, visit(url), click(url, 'button "Pay"'), thread=use.thread)
    assert "may already have taken effect" in slack.prompt().text and site.asked.count("/never") == 1


@pytest.mark.parametrize(
    ("limit", "script", "told"),
    [
        ({"timeout": 1}, "", "the page did not respond within 1 s"),
        ({"max_megabytes": 800}, "kept = new Uint8Array(8e8).fill(1);", "it used over 800 MB"),
    ],
)
async def test_a_page_that_hangs_or_grows_ends_its_browser(start, use, site, sections, limit, script, told):
    app = await start(**sections(browser=limit))
    site.pages["/"] = f"<script>{script} for (;;);</script>"
    assert f"The browser was closed, because {told}" in (await use(app, visit(site("/"))))[0]
    await until(lambda: not drivers())


async def test_a_browser_has_no_secret_does_not_outlive_a_kill_and_its_page_is_then_gone(
    tmp_path, slack, model, site, sections
):
    bot, url = Bot(tmp_path, warm=True), site("/")
    bot.env["A_SECRET"] = "hush"
    bot.configure(slack=slack_config(slack), **sections(allow=False))
    model.answers(Say(visit(url)), Say(click(url, 'button "Order"')), Say("It is gone."))
    try:
        await bot.start()
        await slack.mention("go")
        prompt = await until(slack.prompt)
        [(driver, folder)] = drivers(bot.process.pid).items()
        tree = {each.pid: proc(each.pid, "cmdline") for each in process_tree.list_processes(driver)}
        assert not any("hush" in proc(pid, "environ") or "--no-sandbox" in line for pid, line in tree.items())
        renderers = [proc(pid, "status") for pid, line in tree.items() if "--type=renderer" in line]
        assert renderers and not any("Uid:\t0\t" in each for each in renderers)

        await bot.restart()
        await until(lambda: not folder.exists() and not any(proc(pid, "cmdline") for pid in tree))
        await slack.click(prompt, "Approve")
        await until(lambda: "It is gone." in "".join(slack.finals()))
        assert "No page is open" in model.heard[-1].results[-1] and not site.orders
    finally:
        await bot.end()


async def test_only_an_agent_that_names_it_has_it(start, model, use, sections):
    agents = {"default": {"model": "main/scripted"}, "other": {"model": "main/scripted", "tools": ["browser"]}}
    await use(await start(**sections(agents=agents)), SNAPSHOT)
    assert "web_fetch" in model.heard[0].tools and "browser" not in model.heard[0].tools


async def test_the_start_and_doctor_name_what_is_missing(configured, sections, monkeypatch):
    async def found(**browser):
        findings = await run_checks(configured(**sections(browser=browser, slack=None)))
        [finding] = findings["browser"]
        assert finding not in findings["config"]
        return f"{finding.level}: {finding.message}"

    assert re.fullmatch(r"ok: \S+ starts, with its sandbox", await found())
    assert re.match(r"fault: .*/false did not start", await found(program="false"))
    assert await found(program="nowhere") == "fault: browser.program: nowhere is no program that can be run"
    monkeypatch.setattr("bot.config.extras.find_spec", lambda _: None)
    with pytest.RaisesGroup(pytest.RaisesExc(StartError, match=r"pip install '\.\[browser\]'")):
        async with run_app(configured(**sections()), {}):
            pass


async def test_a_rule_on_a_url_holds_for_every_request_of_a_page(start, use, site, sections):
    site.pages["/embeds"] = (
        "<p>Hello</p><img src=/hit/image><iframe src=/hit/frame></iframe><script>hit('script')</script>"
    )
    rules = [{"tools": ["web_fetch"], "arguments": {"url": site("/hit/*")}, "action": "deny"}]
    app = await start(**sections(rules=rules))
    [direct] = await use(app, visit(site("/hit/direct")))
    [redirected] = await use(app, visit(site(f"/to?url={site('/hit/redirect')}")))
    [embedding] = await use(app, visit(site("/embeds")))
    assert "rules do not allow" in direct and "The rules deny this address" in redirected
    assert "Hello" in embedding and site.hits() == []
