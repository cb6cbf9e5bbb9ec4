"""Signing in to an MCP server whose issuer has no dynamic registration."""

import re
from html import unescape

import aiohttp
import pytest
from yarl import URL

from bot.app.http_server import serve_http
from bot.cli.doctor.runner import run_checks
from bot.config.http_settings import HttpSettings
from tests.support.fakes.issuer import CLIENT_ID, SECRET, FakeIssuer
from tests.support.fakes.model import Say, Use
from tests.support.waiting import free_port

HTTP = {"public_url": "https://hand.example.org"}
DOCUMENTS = {"client_id_metadata_document_supported": True, "authorization_response_iss_parameter_supported": True}


@pytest.fixture
async def issuer():
    async with FakeIssuer().running() as fake:
        yield fake


@pytest.fixture
def doctor(configured, issuer):
    async def doctor(oauth):
        alone = {"upstreams": {}, "agents": {"default": {"model": "demo", "tools": []}}, "slack": None, "http": HTTP}
        parts = await run_checks(configured(**alone, mcp={"code": {"url": f"{issuer.url}/mcp", "oauth": oauth}}))
        return "\n".join(f"{each.level}: {each.message} {each.mend}" for each in parts["mcp.code"])

    return doctor


@pytest.fixture
def sign_in(start, slack, model, issuer):
    """Follows the bot's link, with its own port in the place of its public address. Gives the last page."""

    async def sign_in(oauth, *, reads_document=False):
        mcp = {"code": {"url": f"{issuer.url}/mcp", "oauth": oauth}}
        app = await start(mcp=mcp, http=HTTP, access={"admins": ["slack:UBOSS"]})
        model.answers(Say(Use("code__sign_in")), Say("Sent."))
        await slack.mention("sign me in")
        await app.idle()
        link = re.search(r"\((https\S+)\)", slack.dms("UANA")[-1].text)[1]
        async with (
            serve_http(app, HttpSettings(port=free_port())) as port,
            aiohttp.ClientSession(f"http://127.0.0.1:{port}") as browser,
        ):
            if reads_document:
                document = await (await browser.get("/oauth/code/client.json")).json()
                [issuer.clients[document["client_id"]]] = document["redirect_uris"]
            page = await browser.get(URL(link).relative())
            await app.idle()
            if not page.ok:
                return unescape(await page.text())
            onward = unescape(re.search(r'<a href="([^"]+)"', await page.text())[1])
            async with aiohttp.request("GET", onward, allow_redirects=False) as consent:
                back = URL(consent.headers["Location"], encoded=True).relative()
            cookies = {name: each.value for name, each in page.cookies.items()}
            return await (await browser.get(back, cookies=cookies)).text()

    return sign_in


def address_in(text):
    return re.search(r"redirect address (?:is )?(\S+)", text)[1]


async def test_doctor_gives_the_address_with_which_a_configured_client_signs_people_in(doctor, sign_in, issuer):
    advice = await doctor(True)
    assert advice.startswith("fault: nobody can sign in") and f'issuer = "{issuer.issuer}"' in advice
    issuer.clients[CLIENT_ID] = address_in(advice)
    oauth = {"issuer": issuer.issuer, "client_id": CLIENT_ID, "client_secret": SECRET}
    found = await doctor(oauth)
    assert "fault" not in found and address_in(found) == address_in(advice)
    assert "<code>SIGNIN-" in await sign_in(oauth)


async def test_without_a_client_the_page_and_the_admins_say_what_to_register(doctor, sign_in, slack):
    address = address_in(await doctor(True))
    assert address_in(await sign_in(True)) == address and address in slack.dms("UBOSS")[0].text


async def test_the_bots_own_metadata_document_needs_no_setting(doctor, sign_in, issuer):
    issuer.metadata = DOCUMENTS | {"registration_endpoint": None}
    found = await doctor(True)
    assert "<code>SIGNIN-" in await sign_in(True, reads_document=True)
    assert issuer.clients == {"https://hand.example.org/oauth/code/client.json": address_in(found)}


async def test_a_document_elsewhere_goes_before_registration(doctor, sign_in, issuer):
    issuer.metadata = DOCUMENTS | {"registration_endpoint": f"{issuer.url}/register"}
    assert "the bot registers itself" in await doctor(True)
    oauth = {"client_metadata_url": "https://www.example.org/threadhand.json"}
    assert "<code>SIGNIN-" in await sign_in(oauth, reads_document=True)
    assert list(issuer.clients) == [oauth["client_metadata_url"]]
