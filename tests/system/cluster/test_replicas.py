"""Several replicas on one PostgreSQL, all of them well."""

import asyncio
import time
from unittest.mock import patch

import aiohttp
import pytest

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from channels.base import RateLimited, Refused, Unreachable
from channels.history import PlaceVisibility, TimeRange
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import free_port, until

NO_TURNS = {"turns": 0}


@pytest.fixture
def no_sweeps(monkeypatch):
    """Whatever happens then was brought about by a wake-up."""
    for module in ("bot.inbound.worker", "bot.outbound.publisher", "bot.cluster.leader_rpc"):
        monkeypatch.setattr(f"{module}.SWEEP_SECONDS", 3600)
    monkeypatch.setattr("agent.dispatch.settings.ClusterSettings.heartbeat_seconds", 3600)
    return {"dead_after": 7200}


async def test_one_replica_has_the_socket_and_the_others_are_ready_too(replica, slack, settled):
    first, second = await replica(), await replica()
    threads = [await slack.mention(f"number {n}", channel=f"C{n}") for n in range(12)]
    await settled()
    assert [slack.finals(each) for each in threads] == [[f"You said: Ana: number {n}"] for n in range(12)]
    assert len(slack.courier.sockets) == 1 and slack.calls.count("apps.connections.open") == 1

    await first.stop()
    await until(lambda: slack.calls.count("apps.connections.open") == 2 and second.runtime.health.ready)
    thread = await slack.mention("still there?")
    await settled()
    assert slack.finals(thread) == ["You said: Ana: still there?"]


async def test_a_replica_with_a_folder_of_its_own_is_pointed_out(replica, tmp_path):
    (tmp_path / "other").mkdir()
    await replica()
    for folder, warnings in ((tmp_path, 0), (tmp_path / "other", 1)):
        with patch("bot.cluster.replica.log") as log:
            await replica(data_dir=folder)
        assert log.warning.call_count == warnings


async def test_a_replica_that_holds_nothing_takes_slacks_requests(replica, slack, settled):
    by_http, http = {"slack": slack_config(slack, "http")}, HttpSettings(port=free_port())
    await replica(**by_http)
    async with serve_http(await replica(**by_http), http):
        slack.courier.request_url = f"http://127.0.0.1:{http.port}/slack/events"
        thread = await slack.mention("hello")
        await slack.slash("status")
        await settled()
    assert slack.finals(thread) == ["You said: Ana: hello"] and slack.whispered("UANA")


async def test_a_decision_a_steer_and_a_stop_reach_a_worker_by_its_wake_up(replica, slack, model, no_sweeps):
    await replica(cluster=no_sweeps | NO_TURNS)
    await replica(worker=True, cluster=no_sweeps)
    model.answers(Say(Use("remember", text="a")), Say("Kept. ", asyncio.Event()))
    thread = await slack.mention("go")
    await slack.click(await until(slack.prompt), "Approve")
    await until(lambda: len(model.heard) == 2)
    await slack.mention("!now the other way", thread=thread)
    await until(lambda: "the other way" in model.heard[-1].last)
    await slack.mention("!stop", thread=thread)
    await until(lambda: any("Stopped by Ana" in post.footer + post.text for post in slack.posts()))


async def test_a_job_fires_once_and_a_delivery_to_any_replica_is_answered_once(replica, slack, settled):
    at = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() + 4))
    sections = {
        "jobs": {"once": {"at": at, "prompt": "the job", "deliver_to": "slack:C1"}},
        "webhooks": {"ci": {"verify": "bearer", "secret": "s", "prompt": "the hook", "deliver_to": "slack:COPS"}},
    }
    apps = [await replica(**sections) for _ in range(3)]

    async def deliver(app):
        async with serve_http(app, HttpSettings(port=free_port())) as port:
            headers = {"Authorization": "Bearer s", "Idempotency-Key": "1"}
            async with aiohttp.request("POST", f"http://127.0.0.1:{port}/hooks/ci", json={}, headers=headers) as reply:
                return (await reply.json())["duplicate"]

    assert sorted(await asyncio.gather(*map(deliver, apps))) == [False, True, True]
    await until(lambda: any("the job" in each for each in slack.finals()))
    await settled()
    assert [sum(words in each for each in slack.finals()) for words in ("the job", "the hook")] == [1, 1]


async def test_slots_are_counted_across_replicas(replica, slack, model, settled):
    config, release, at_once = model_config(model), asyncio.Event(), []
    config["upstreams"]["main"]["slots"] = 3
    apps = [await replica(cluster={"turns": 4}, **config) for _ in range(3)]
    model.script = lambda _: at_once.append(model.streaming + 1) or Say(release, 0.05, "Done.")
    for number in range(12):
        await slack.mention("go", channel=f"C{number}")
    slots = [app.runtime.core.agents.models.upstreams["main"].slots for app in apps]
    await until(lambda: [each.in_use + each.waiting for each in slots] == [4, 4, 4] and model.streaming == 3)
    release.set()
    await settled()
    assert max(at_once) == 3 and slack.finals() == ["Done."] * 12


async def test_a_budget_that_one_replica_used_up_binds_the_next(replica, slack, model, settled):
    budgets = [{"per": "user", "tokens_per_day": 1000}]
    await replica(cluster=NO_TURNS, budgets=budgets)
    model.answers(Say("Done.", usage=(1200, 0, 5)))
    for _ in range(2):
        worker = await replica(worker=True, budgets=budgets)
        thread = await slack.mention("go")
        await settled()
        await worker.stop()
    assert len(model.heard) == 1 and "is used up" in slack.finals(thread)[0]


async def test_a_worker_reads_a_channel_through_the_replica_that_is_connected(replica, slack, model, settled, sql):
    slack.add("the deploy failed", user="UBEN", channel="COPS", ago=60)
    await replica(cluster=NO_TURNS)
    await replica(worker=True)
    model.answers(Say(Use("read_channel", place="#ops", since="1d")), Say("Done."))
    await slack.mention("catch me up")
    await settled()
    assert "Ben" in model.heard[-1].last and "the deploy failed" in model.heard[-1].last
    assert not sql("SELECT 1 FROM referrals")


async def test_a_referral_fails_as_the_platform_did_or_for_want_of_a_holder(replica, slack):
    server, worker = await replica(), await replica(worker=True)
    channel = worker.channels["slack"]
    assert await channel.profile("", "slack:UGUEST") == await server.channels["slack"].profile("", "slack:UGUEST")
    with pytest.raises(Refused, match="user_not_found"):
        await channel.open_direct("slack:UNOBODY", "")
    for code, kind in (("ratelimited", RateLimited), ("internal_error", Unreachable)):
        slack.errors["usergroups.list"] = [code]
        with pytest.raises(kind):
            await channel.groups()
    await server.stop()
    with pytest.raises(Unreachable, match="no replica is connected to slack"):
        await channel.groups()
    assert not worker.runtime.health.ready


async def test_an_encrypted_room_moves_on_and_a_worker_can_read_it(processes, replica, team, synapse, model, url):
    first, second, _ = processes
    await synapse.lift_limit(team.hand)
    first.configure(**model_config(model), **team.config, database=url, cluster={"dead_after": 4})
    await first.start()
    await second.start()
    room = await team.ana.open_room(team.ben)
    asked = await team.ana.mention(room, "the code word is heron")
    await until(lambda: team.ana.finals(room))

    await first.end()
    await team.ana.mention(room, "and now?", thread=asked)
    await until(lambda: len(team.ana.finals(room)) == 2)
    assert "heron" in model.heard[-1].said and not team.ana.unreadable

    matrix = (await replica(worker=True, slack=None, **team.config)).channels["matrix"]
    archive, people = matrix.history_reader, {f"matrix:{each.id}" for each in (team.ana, team.ben)}
    [link] = archive.links_in(await archive.link(room, asked))
    for excerpt in (await archive.read(room, TimeRange(0), 50, 5), await archive.thread(room, link, 50)):
        assert "the code word is heron" in [each.message.text for each in excerpt.messages]
    assert await archive.members(room, invited=True) == people and room in await archive.places()
    assert await archive.last_joined(room, people) > 0 and isinstance(await archive.guests(people), set)
    assert (await archive.place_info(room)).open_to is PlaceVisibility.MEMBERS
    assert await matrix.find_place(f"matrix:{room}", sure=True) == room
    assert await matrix.place_names(room, titles=True) == (f"matrix:{room}",)


async def test_edits_of_one_file_on_two_replicas_are_all_kept(replica, slack, model, settled, tmp_path_factory):
    file, numbers = tmp_path_factory.mktemp("shop") / "list.txt", range(24)
    file.write_text("".join(f"old {n}.\n" for n in numbers) + "padding\n" * 100_000)

    def script(heard):
        if heard.is_task or heard.results:
            return Say("Done.")
        n = heard.last.split()[-1]
        return Say(Use("edit_file", path="list.txt", old=f"old {n}.", new=f"new {n}."))

    model.script = script
    where = {"projects": {"shop": {"path": file.parent}}, "places": {"*": {"project": "shop"}}}
    for _ in range(2):
        await replica(**where, rules=[{"action": "allow"}], cluster={"turns": 4})
    for n in numbers:
        await slack.mention(f"edit {n}", channel=f"C{n}")
    await settled()
    assert file.read_text().splitlines()[:24] == [f"new {n}." for n in numbers]
