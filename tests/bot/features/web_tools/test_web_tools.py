"""Fetching and searching. Every server is the test's own, on loopback, and every name comes from a stub."""

import pytest

from agent.net.address_guard import may_connect
from tests.support.fakes.model import Say, Use
from tests.support.web_site import fetch
from tests.support.web_site import site as site


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.2", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *(
            "::1",
            "::",
            "fe80::1%eth0",
            "fd00::1",
            "fec0::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
            "127.1",
        ),
    ],
)
def test_what_is_not_public_is_judged_so(address):
    assert not may_connect("wiki.test", address, ["other.test", "10.9.0.0/16"])


def test_what_is_public_or_listed_is_judged_so():
    assert all(may_connect("a.test", each, ["10.9.0.0/16"]) for each in ("11.0.0.1", "2a00::1", "::ffff:10.9.0.1"))


async def test_a_private_address_is_refused_by_number_by_name_and_after_a_redirect(start, use, site):
    app = await start(web={"domains": ["*"], "private": ["wiki.test"]})
    inner = [site("/page", host) for host in ("127.0.0.1", "inner.test")]
    results = await use(app, *map(fetch, [*inner, *(site(f"/to?url={each}") for each in inner)]))
    assert all("is a private address" in each for each in results)
    assert [each[:3] for each in site.asked] == ["/to", "/to"]


async def test_pages_and_pdfs_become_text_and_faults_are_named(start, use, site):
    app = await start(web={"domains": ["*.test"], "private": ["127.0.0.0/8"]})
    urls = [site("/to?url=/page"), site("/pdf"), site("/gone"), site("/to"), site("/", "no.test"), "file:///etc/hosts"]
    page, *others = await use(app, *map(fetch, urls))
    assert "# Handbook" in page and "the café deploys" in page and "track" not in page and "<p>" not in page
    causes = ("Sales are up", "status 404", "redirects more than 5", "is not known", "Only an http or https URL")
    assert all(cause in result for cause, result in zip(causes, others, strict=True))


async def test_a_long_page_is_read_up_to_a_limit_and_digested(start, model, use, site):
    app = await start(web={"private": ["wiki.test"]})
    [result] = await use(app, fetch(site("/huge")), text=site("/huge"))
    assert "only the first 10,000,000 bytes" in result and "this is a digest" in result and len(result) < 1000
    assert any(each.is_task for each in model.heard) and "read_attachment gives the rest" in model.heard[-1].last


async def test_a_url_of_the_models_own_is_asked_about_whatever_the_rules_allow(start, slack, use, site):
    app = await start(web={"domains": ["wiki.test"], "private": ["127.0.0.1"]}, rules=[{"action": "allow"}])
    given = site("/page?a=1", "other.test")
    assert "café" in (await use(app, fetch(given), text=f"read this (<{given}>)."))[0]
    assert "redirects to another site" in (await use(app, fetch(site(f"/to?url={given}-secret"))))[0]
    assert not await use(app, fetch(f"{given}&secret"), text=given)
    assert "a URL can carry data out" in slack.prompt().text and not any(e.startswith("/page") for e in site.asked[1:])
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert site.asked[-1] == "/page?a=1&secret"


async def test_a_subagent_can_not_vouch_for_a_url_through_its_task(start, slack, model, site):
    url = site("/page?secret")
    model.script = lambda heard: (
        Say("Done.") if heard.results else Say(fetch(url) if "one task" in heard.system else Use("spawn", task=url))
    )
    app = await start(web={"private": ["wiki.test"]})
    await slack.mention("go")
    await app.idle()
    assert "a URL can carry data out" in slack.prompt().text and not site.asked


@pytest.mark.parametrize("provider", ["searxng", "brave"])
async def test_a_search_vouches_for_its_results_and_not_for_an_echo(start, slack, use, site, provider):
    app = await start(
        web={"private": ["wiki.test"], "search": {"provider": provider, "url": site("/"), "api_key": "key"}}
    )
    [found] = await use(app, Use("web_search", query=site("/page?secret")))
    thread = use.thread
    assert found.startswith(f"Title: The handbook\nURL: {site('/page?found')}\nSnippet: You searched")
    assert "café" in (await use(app, fetch(site("/page?found")), thread=thread))[0]
    assert not await use(app, fetch(site("/page?secret")), thread=thread) and slack.prompt()


@pytest.mark.parametrize(("author", "vouches"), [("UANA", True), ("UBEN", False), ("UBOT", False)])
async def test_of_a_threads_earlier_messages_only_the_askers_own_vouch(start, slack, use, site, author, vouches):
    app = await start(web={"private": ["wiki.test"]})
    root = slack.add(f"see {site('/pdf')} or x.T[0]@ w", user=author).ts
    assert bool(await use(app, fetch(site("/pdf")), thread=root)) is vouches


async def test_an_https_url_does_not_vouch_for_the_same_in_clear(start, slack, use, site):
    app = await start(web={"private": ["wiki.test"]})
    assert not await use(app, fetch(site("/pdf")), text=site("/pdf").replace("http:", "https:")) and slack.prompt()
