"""The Slack channel alone: what it acknowledges, and how it fits Slack and its SDK."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from channels.base import FileUpload, Post, Refused, Unreachable
from channels.slack.api import SlackApi
from channels.slack.channel import SlackChannel
from channels.slack.settings import SlackSettings
from tests.support.fakes.inbox import FakeInbox
from tests.support.fakes.serving import serving
from tests.support.fakes.slack_events import signed
from tests.support.real.bot import slack_config
from tests.support.waiting import until

MENTION = {"type": "app_mention", "channel": "C1", "ts": "1.1", "user": "UANA", "text": "<@UBOT> hi"}


@asynccontextmanager
async def connected(slack, mode):
    async with running(slack, mode) as (_, inbox):
        yield inbox


@asynccontextmanager
async def running(slack, mode="socket"):
    channel = SlackChannel(SlackSettings(**slack_config(slack, mode)), inbox := FakeInbox())
    task = asyncio.create_task(channel.run())
    async with serving(channel.routes()) as url:
        slack.courier.request_url = f"{url}/slack/events" if mode == "http" else None
        await until(lambda: mode == "http" or slack.courier.sockets)
        yield channel, inbox
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("mode", ["socket", "http"])
async def test_what_could_not_be_stored_is_not_acknowledged(slack, mode):
    async with connected(slack, mode) as inbox:
        inbox.full = True
        assert not await slack.courier.once("events_api", slack.envelope(MENTION))
        inbox.full = False
        assert await slack.courier.once("events_api", slack.envelope(MENTION), attempt=1)
        assert [event.text for event in inbox.events] == ["hi"]


async def test_an_ack_that_finds_the_socket_closed_is_no_error(slack, caplog, monkeypatch):
    tried = asyncio.Event()

    async def send(*_):
        tried.set()
        raise aiohttp.ClientConnectionResetError("Cannot write to closing transport")

    monkeypatch.setattr(aiohttp.ClientWebSocketResponse, "send_str", send)
    async with connected(slack, "socket") as inbox:
        [socket] = slack.courier.sockets
        await socket.send_json({"type": "events_api", "envelope_id": "1", "payload": slack.envelope(MENTION)})
        await tried.wait()
    assert len(inbox.events) == 1
    assert "closing transport" not in caplog.text


async def test_oauth_variables_in_the_environment_change_nothing(slack, monkeypatch, tmp_path, caplog):
    for name, value in {"SLACK_CLIENT_ID": "1.1", "SLACK_CLIENT_SECRET": "secret", "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    async with connected(slack, "socket") as inbox:
        assert await slack.courier.once("events_api", slack.envelope(MENTION))
        assert len(inbox.events) == 1
    assert not list(tmp_path.iterdir()) and "slack_bolt" not in caplog.text


async def test_an_event_is_stored_although_auth_test_fails(slack):
    slack.errors["auth.test"] = ["internal_error"] * 100
    async with connected(slack, "http") as inbox:
        assert await slack.courier.once("events_api", slack.envelope(MENTION))
        assert inbox.events[0].mentioned


@pytest.mark.parametrize("mode", ["socket", "http"])
async def test_a_request_of_any_odd_shape_is_answered_and_the_next_is_stored(slack, mode, caplog):
    odd = [{key: value} for key in ("event", "user", "team", "view", "authorizations") for value in (5, None, [5], "x")]
    async with connected(slack, mode) as inbox:
        for fields in odd:
            acknowledged = await slack.courier.once("events_api", slack.envelope(MENTION | {"text": "odd"}) | fields)
            assert acknowledged or mode == "http"
        assert await slack.courier.once("events_api", slack.envelope(MENTION))
    assert inbox.events[-1].text == "hi" and "Traceback" not in caplog.text


async def test_only_a_fresh_signature_gets_in(slack):
    async def post(body, headers):
        headers = {"Content-Type": "application/json"} | headers
        async with aiohttp.request("POST", slack.courier.request_url, data=body, headers=headers) as response:
            return response.status, await response.text()

    body, challenge = json.dumps(slack.envelope(MENTION)), '{"type": "url_verification", "challenge": "abc"}'
    async with connected(slack, "http") as inbox:
        for headers in ({}, signed(body, secret="wrong"), signed(body, age=600), signed("{}")):
            assert (await post(body, headers))[0] == 401
        assert (await post("{broken", signed("{broken")))[0] == 400
        assert await post(challenge, signed(challenge)) == (200, '{"challenge": "abc"}')
        assert not inbox.events


@pytest.mark.parametrize("how", ["refresh_requested", "warning", "link_disabled", "close"])
async def test_the_socket_comes_back(slack, how):
    async with connected(slack, "socket") as inbox:
        [old] = slack.courier.sockets
        await (old.close() if how == "close" else old.send_json({"type": "disconnect", "reason": how}))
        await until(lambda: slack.courier.sockets and old not in slack.courier.sockets)
        assert await slack.courier.once("events_api", slack.envelope(MENTION))
        assert len(inbox.events) == 1


def notice(thread="", **fields):
    return Post("marker", "C1", thread, "notice", "Psst.", **fields)


async def test_a_private_post_is_shown_beside_a_thread_until_that_has_a_reply(slack):
    async with running(slack) as (channel, _):
        asked, answered = await slack.mention("one"), await slack.mention("two")
        for thread in (asked, answered):
            await channel.create(notice(thread, private_to="slack:UANA"))
        await slack.say("more", thread=asked)
        await channel.create(notice(answered))
        for thread in (asked, answered):
            await channel.create(notice(thread, private_to="slack:UANA"))
    assert [each.thread for each in slack.private] == [None, None, asked, answered]


async def test_a_private_post_finds_replies_that_this_process_never_saw(slack):
    root = slack.add("before the start").ts
    reply = slack.add("a reply", thread=root).ts
    async with running(slack) as (channel, _):
        await channel.create(notice(root, private_to="slack:UANA"))
        await slack.delete(reply)
        await channel.create(notice(root, private_to="slack:UANA"))
    assert [each.thread for each in slack.private] == [root, None]


async def test_a_response_url_that_refuses_markdown_gets_plain_sections(slack):
    slack.response_urls_take_markdown = False
    async with running(slack) as (channel, inbox):
        await slack.slash("status")
        await channel.create(notice(private_to="slack:UANA", handle=inbox.events[0].handle))
    [answer] = slack.private
    assert answer.text == "Psst." and answer.blocks("section") and "chat.postEphemeral" not in slack.calls


async def test_an_org_wide_install_lists_each_of_its_workspaces(slack):
    slack.org_teams, slack.groups = {"T1": ["C1"], "T2": ["COPS"]}, {"oncall": ["UANA"]}
    crowd = [f"slack:U{number}" for number in range(30)]
    async with running(slack) as (channel, _):
        assert await channel.history_reader.places() == {"C1": ["general"], "COPS": ["ops"]}
        assert await channel.find_place("slack:#ops", sure=True) == "COPS"
        assert (await channel.groups())["slack:@oncall"] == ["slack:UANA"]
        assert await channel.history_reader.guests(["slack:UANA", "slack:UOTHER", *crowd]) == {"slack:UOTHER", *crowd}
        assert not (await channel.profile("C1", "slack:UANA")).guest


async def test_a_private_post_for_someone_who_left_the_channel_goes_by_dm(slack):
    slack.members["C1"] = ["UBEN"]
    async with running(slack) as (channel, _):
        await channel.create(notice(private_to="slack:UANA"))
    assert [post.text for post in slack.dms("UANA")] == ["Psst."]


@pytest.mark.parametrize("place", ["CSECRET", "DPAIR"])
async def test_a_slash_command_where_the_bot_sees_nothing_can_only_be_answered_privately(slack, place):
    slack.hidden.add(place)
    async with running(slack) as (channel, inbox):
        await slack.slash("status", channel=place)
        post = Post("marker", place, "", "notice", "Idle.", handle=inbox.events[0].handle)
        assert (await channel.place_names(place, titles=True))[0] == f"slack:{place}"
        with pytest.raises(Refused, match="channel_not_found"):
            await channel.create(post)
        await channel.create(replace(post, private_to="slack:UANA"))
    assert slack.whispered("UANA") == ["Idle."]


async def test_a_blank_choice_gets_no_button_and_the_question_is_still_asked(slack):
    async with running(slack) as (channel, _):
        await channel.create(Post("marker", "C1", "", "question", "Which?", prompt_id="p", options=("", "a")))
    assert list(slack.prompt().buttons) == ["a"]


@pytest.mark.parametrize("lacking", ["", "groups:read"])
async def test_a_name_finds_only_a_channel_that_the_bot_is_in(slack, lacking):
    slack.scopes.discard(lacking)
    async with running(slack) as (channel, _):
        assert await channel.find_place("slack:#ops", sure=True) == "COPS"
        with pytest.raises(Refused, match="invite it"):
            await channel.find_place("slack:#elsewhere", sure=True)


@pytest.mark.parametrize(
    "answer",
    [
        {"text": "Down for maintenance"},
        {"text": "Bad gateway", "status": 502},
        {"text": "<h1>Sign in</h1>", "content_type": "text/html"},
        {"text": '{"ok": tr', "content_type": "application/json"},
        {"text": "[1]", "content_type": "application/json"},
    ],
)
async def test_an_answer_that_is_not_slacks_is_a_passing_fault(slack, answer):
    async def gateway(_):
        return web.Response(**answer)

    async with serving([web.post("/api/{method}", gateway)]) as url:
        api = SlackApi(SlackSettings(**slack_config(slack) | {"api_url": f"{url}/api/"}))
        with pytest.raises(Unreachable):
            await api.identity()


@pytest.mark.parametrize("exempt", [False, True])
async def test_every_request_takes_the_environments_proxy_unless_slack_is_exempt(slack, monkeypatch, tmp_path, exempt):
    async def wall(request):
        astray.append(request.path)
        raise web.HTTPBadGateway

    astray, got = [], []
    (path := tmp_path / "out.txt").write_text("out")
    async with serving([web.route("*", "/{path:.*}", wall)]) as walled:
        # The fake answers a request in a proxy's form too, so it can be the only way to an address that is walled off.
        proxy, slack.url = (walled, slack.url) if exempt else (slack.url, walled)
        for name, value in {"https_proxy": proxy, "no_proxy": "127.0.0.1" * exempt}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        async with running(slack) as (channel, inbox):
            await slack.mention("read", files=[slack.file("in.txt", b"in")])
            await slack.slash("status")
            await channel.download(inbox.events[0].files[0], got.append)
            await channel.create(notice(file=FileUpload("out.txt", "text/plain", path)))
            await channel.create(notice(private_to="slack:UANA", handle=inbox.events[-1].handle))
    assert (astray, got, slack.shared()) == ([], [b"in"], [("out.txt", b"out", None)])


async def test_no_proxy_is_read_for_each_address(slack, monkeypatch):
    for name, value in {"https_proxy": "http://127.0.0.1:9", "no_proxy": "files.slack.com,localhost:81"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    api = SlackApi(SlackSettings(**slack_config(slack)))
    addresses = ["https://files.slack.com/a", "http://localhost:81", "wss://wss.slack.com/link", "http://localhost:82"]
    assert [bool(api.proxy_for(each)) for each in addresses] == [False, False, True, True]


@pytest.mark.parametrize("mode", ["socket", "http"])
@pytest.mark.parametrize(("switch", "value"), [("outage_status", 503), ("token_error", "token_revoked")])
async def test_an_idle_channel_reports_a_failing_api_and_recovers_by_itself(slack, monkeypatch, mode, switch, value):
    for name in ("health.OUTAGE_SECONDS", "health.PROBE_SECONDS", "health.RETRY_SECONDS", "api.RETRY_SECONDS"):
        monkeypatch.setattr(f"channels.slack.{name}", 0.05)
    async with running(slack, mode) as (channel, _):
        await until(lambda: not channel.problem)
        setattr(slack, switch, value)
        await until(lambda: str(value) in (channel.problem or ""))
        setattr(slack, switch, None)
        await until(lambda: not channel.problem)


async def test_a_channels_topic_and_purpose_are_read(slack):
    slack.topics["C1"], slack.purposes["C1"] = "Q&amp;A: <https://example.org|wiki>", "Ask here"
    async with running(slack) as (channel, _):
        assert (await channel.history_reader.place_info("C1")).topic == "Q&A: [wiki](https://example.org) · Ask here"
        assert (await channel.history_reader.place_info("COPS")).topic == ""


async def test_one_failed_call_is_no_outage(slack):
    async with running(slack) as (channel, _):
        await until(lambda: not channel.problem)
        slack.errors["chat.postMessage"] = ["internal_error"]
        with pytest.raises(Unreachable):
            await channel.create(notice())
        assert not channel.problem


def test_a_blank_signing_secret_is_refused_at_the_start():
    with pytest.raises(ValueError, match="signing_secret"):
        SlackSettings(bot_token="xoxb-1", signing_secret=" ")
