"""The browser's outline and its proxy, apart from Chromium."""

import asyncio
import socket

from aiohttp import web

from bot.features.browser import page_outline as outlining
from bot.features.browser.driver.socks_proxy import GuardedSocksProxy
from bot.features.browser.page_outline import build_outline
from tests.support.fakes.serving import serving


def test_a_label_is_in_words_and_has_a_ref_only_where_words_do_not_suffice():
    link = {"role": "link", "ref": "e2", "url": "b", "children": [{"role": "heading", "name": "News"}]}
    field = {"role": "textbox", "ref": "e3", "text": "typed", "required": True}
    frame = {"role": "iframe", "baseURI": "http://other.test/", "children": [link | {"ref": "f1e2"}]}
    seen = build_outline(
        [{"role": "generic", "ref": "e1", "children": [link, "Code", field, frame]}], "http://a.test/x/"
    )
    assert seen.text.splitlines() == [
        '- link "News" #e2 -> http://a.test/x/b',
        '  - heading "News"',
        "- text: Code",
        "- textbox #e3 [required]: typed",
        "- iframe",
        '  - link "News" #f1e2 -> http://other.test/b',
        '    - heading "News"',
    ]
    assert seen.find("textbox #e3").around == "News Code [this] News" and seen.find('link "News" #f1e2').framed
    assert not seen.find('link "News"')


def test_a_pages_words_can_not_pose_as_another_element_or_line():
    names = ['Pay" #e2', "a\n- button \ud800\u202e", "Pay", "Pay"]
    seen = build_outline([{"role": "button", "name": name, "ref": f"e{n}"} for n, name in enumerate(names)], "")
    assert seen.find('button "Pay" #e2').ref == "e2" and len(seen.text.encode().splitlines()) == 4


def test_a_huge_page_is_cut_and_says_so():
    many = build_outline([{"role": "button", "name": str(n), "ref": f"e{n}"} for n in range(9000)], "")
    long = build_outline(["words " * 90_000] * 3, "")
    assert many.find('button "4999"') and not many.find('button "5001"') and len(long.text) < outlining.MAX_CHARS + 200
    assert all("The rest is left out" in each.text for each in (many, long))


async def test_the_proxy_connects_to_the_address_that_it_judged_and_judges_each_connection(monkeypatch):
    resolve, answers, notes = socket.getaddrinfo, ["127.0.0.1", "127.0.0.2"], []

    async def hello(_):
        return web.Response(text="hello")

    async def get(port):
        reader, writer = await asyncio.open_connection(*proxy.sockets[0].getsockname())
        writer.write(b"\5\1\0" + b"\5\1\0\3\11wiki.test" + port.to_bytes(2) + b"GET / HTTP/1.0\r\n\r\n")
        answer = await reader.read()
        writer.close()
        return answer

    async with (
        serving([web.get("/", hello)]) as url,
        await GuardedSocksProxy(["127.0.0.1/32"], notes.append).listen() as proxy,
    ):
        monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve(answers.pop(0), *rest))
        port = int(url.rpartition(":")[2])
        assert (await get(port)).endswith(b"hello") and not notes
        assert await get(port) == b"\5\0" + b"\5\1\0\1" + bytes(6) and "wiki.test is a private address" in notes[0]
