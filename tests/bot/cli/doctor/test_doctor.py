import asyncio
import json
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from agent.net.proxies import http_session
from bot.cli.doctor.runner import run_checks
from bot.config.process_locks import lock_server
from channels.matrix.channel import MatrixChannel
from storage.open import open_database
from storage.queries import backups
from tests.support.fakes.model import refusal
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.real.programs import require
from tests.support.waiting import free_port, until


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def findings_of(configured):
    """The findings about a part, a line for each."""

    async def findings_of(part, env=(), **sections):
        alone = {} if part == "models" else {"upstreams": {}, "agents": {"default": {"model": "demo"}}}
        parts = await run_checks(replace(configured(**alone | sections), env=dict(env)))
        return [f"{each.level}: {each.message} | {each.mend}".strip(" |") for each in parts[part]]

    return findings_of


def faults(lines):
    return [line.removeprefix("fault: ").partition(" | ")[0] for line in lines if line.startswith("fault")]


def jobs(*places):
    return {f"j{n}": {"every": "1h", "prompt": "x", "deliver_to": place} for n, place in enumerate(places)}


async def test_beside_a_running_bot_it_opens_no_socket_and_posts_nothing(start, configured, slack):
    app = await start()
    sockets = list(slack.courier.sockets)
    parts = await run_checks(configured(jobs=jobs("slack:#ops", "slack:UANA")))
    assert {each.level for part in ("slack", "models") for each in parts[part]} == {"ok"}
    assert "is up to date" in parts["database"][0].message
    assert list(slack.courier.sockets) == sockets and not slack.messages and "conversations.open" not in slack.calls
    thread = await slack.mention("still there?")
    await app.idle()
    assert "still there?" in slack.finals(thread)[0]


async def test_the_command_exits_with_1_on_a_fault_and_creates_nothing(bot, slack, model):
    (bot.folder / "docs").mkdir()
    (bot.folder / "docs/\x1b[2J.md").symlink_to("gone.md")
    sections = model_config(model) | {"slack": slack_config(slack), "knowledge": {"docs": {"path": "docs"}}}
    bot.configure(**sections)
    sound = await bot.run("doctor")
    assert sound.returncode == 0 and "Faults: 0." in sound.stdout, sound
    assert "[2J.md is skipped" in sound.stdout and "\x1b" not in sound.stdout
    assert not (bot.folder / "data").exists()

    bot.configure(slack=slack_config(slack) | {"bot_token": slack.app_token, "app_token": slack.bot_token})
    swapped = await bot.run("doctor", "--json")
    report = json.loads(swapped.stdout)
    assert (swapped.returncode, report["ok"]) == (1, False) and slack.bot_token not in swapped.stdout
    assert [(each["part"], each["level"]) for each in report["findings"]] == [("config", "fault")]
    assert "are swapped" in report["findings"][0]["message"]


@pytest.mark.parametrize(("key", "token"), [("bot_token", "xoxb-wrong"), ("app_token", "xapp-wrong")])
async def test_a_wrong_slack_token_is_named(findings_of, slack, key, token):
    lines = await findings_of("slack", slack=slack_config(slack) | {key: token})
    assert faults(lines) == [f"slack.{key}: Slack answered invalid_auth"]


async def test_a_missing_scope_is_a_fault_unless_nothing_needs_it(findings_of, slack):
    slack.scopes.remove("usergroups:read")
    assert not faults(await findings_of("slack"))
    assert faults(await findings_of("slack", roles={"a": ["slack:@sre"]})) == ["slack lacks the scope usergroups:read"]
    slack.scopes.remove("chat:write")
    assert faults(await findings_of("slack")) == ["slack lacks the scope chat:write, usergroups:read"]


async def test_each_place_that_the_bot_cannot_deliver_to_is_named(findings_of, slack):
    slack.page = 1
    wanted = jobs("slack:#ops", "slack:COPS", "slack:#elsewhere", "slack:CFOREIGN", "slack:UNOBODY", "slack:C1")
    assert faults(await findings_of("slack", jobs=wanted, access={"places": ["slack:#ops"]})) == [
        "jobs.j2.deliver_to: the bot is not in slack:#elsewhere",
        "jobs.j3.deliver_to: the bot is not in slack:CFOREIGN",
        "jobs.j4.deliver_to: Slack knows no slack:UNOBODY",
        "jobs.j5.deliver_to: slack:C1 is not in access.places",
    ]
    assert "not configured" in faults(await findings_of("config", jobs=jobs("matrix:!a:b")))[0]


async def test_the_place_for_warnings_is_checked_like_a_destination(findings_of):
    lines = await findings_of("slack", warnings={"place": "slack:#elsewhere"})
    assert faults(lines) == ["warnings.place: the bot is not in slack:#elsewhere"]
    assert "not configured" in faults(await findings_of("config", warnings={"place": "matrix:!a:b"}))[0]


async def test_a_user_group_that_gives_nobody_a_right_is_named(findings_of, slack):
    slack.groups = {"sre": ["UANA"], "left": []}
    assert (await findings_of("slack", roles={"a": ["slack:@SRE"]}))[-1].startswith("ok: each user group")
    lines = await findings_of("slack", roles={"a": ["slack:@sre", "slack:@left", "slack:@ser"]})
    assert lines[-1].startswith("warning: these user groups are empty or do not exist: slack:@left, slack:@ser |")


async def test_tokens_that_were_never_filled_in_are_not_passed_over_in_silence(findings_of):
    assert any(line.startswith("warning: neither Slack nor Matrix") for line in await findings_of("config", slack=None))
    assert not any("neither Slack" in line for line in await findings_of("config"))


async def test_the_way_out_of_the_demo_names_the_setting_that_has_the_say(findings_of):
    assert (
        "Set agents.default.model"
        in (await findings_of("models", upstreams={}, agents={"default": {"model": "demo"}}))[0]
    )
    assert (
        "Set THREADHAND_MODEL"
        in (await findings_of("models", {"THREADHAND_MODEL": "demo"}, upstreams={}, agents={}))[0]
    )


async def test_a_wrong_model_name_gets_the_nearest_unless_it_is_declared(findings_of, model):
    sections = model_config(model, model="main/scriptd")
    assert faults(await findings_of("models", **sections)) == [
        "The upstream main has no model `scriptd`. The nearest: `scripted`."
    ]
    sections["upstreams"]["main"]["models"] = {"scriptd": {}}
    assert await findings_of("models", **sections) == ["ok: main/scriptd answers"]


@pytest.mark.parametrize("slip", ["api_key", "base_url"])
async def test_a_wrong_key_or_address_of_a_model_is_named(findings_of, model, slip):
    sections = model_config(model)
    sections["upstreams"]["main"][slip] = f"http://127.0.0.1:{free_port()}/v1" if slip == "base_url" else "sk-mistaken"
    [line] = await findings_of("models", **sections)
    assert line.startswith("fault") and line.endswith(f"upstreams.main.{slip}.") and "sk-mistaken" not in line


async def test_a_secret_that_a_server_repeats_is_blanked(findings_of, model, slack):
    model.answers(refusal(f"no tools for {slack.bot_token}"))
    [line] = await findings_of("models")
    assert line.startswith("fault") and "no tools for [secret]" in line


@pytest.mark.unmigrated
async def test_the_database_is_neither_made_nor_migrated_and_its_backup_has_an_age(
    findings_of, tmp_path, database_url, monkeypatch
):
    folder = tmp_path / "a?b #c"
    sections = {"data_dir": folder, "database": database_url}
    assert "the first start will" in (await findings_of("database", **sections))[0] and not folder.exists()
    if database_url:
        engine = sa.create_engine(sa.make_url(database_url).set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)
        assert not sa.inspect(engine).get_table_names()
    folder.mkdir()
    db = await open_database(folder, database_url)
    assert "warning: no backup has been made" in (await findings_of("database", **sections))[1]
    await db.write(backups.record_backup, time.time() - 3 * 86400)
    await db.close()
    assert (await findings_of("database", **sections))[1] == "ok: the last backup is 3 days old"
    assert "over backup.max_age" in (await findings_of("database", backup={"max_age": "1d"}, **sections))[1]
    monkeypatch.setattr("storage.engine.migrate.pending_migrations", lambda *_: ["0002: adds a table"])
    assert await findings_of("database", **sections) == [
        "warning: the next start will upgrade the database: 0002: adds a table"
    ]


async def test_a_database_that_cannot_be_used_is_a_fault(findings_of, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "threadhand.db")) as conn:
        conn.execute("CREATE TABLE a (b)")
    file.write_bytes(b"damaged " * 100)
    assert "not a database" in faults(await findings_of("database"))[0]
    [line] = await findings_of("database", database=f"postgresql://a:hunter2-hunter2@127.0.0.1:{free_port()}/db")
    assert line.startswith("fault: the database can't be used") and "hunter2" not in line
    assert faults(await findings_of("database", data_dir=file / "data")) == [f"can't write to {file / 'data'}"]


async def test_a_folder_s_skipped_files_are_named(findings_of, project):
    (project / "good.md").write_text("# Leave\n\nAsk Ana.")
    (project / "link.md").symlink_to("good.md")
    assert await findings_of("knowledge.a", knowledge={"a": {"path": project}}) == [
        f"ok: {project} is read; sections: 1",
        "warning: link.md is skipped: it is a link",
    ]
    assert "is not a folder" in faults(await findings_of("config", knowledge={"a": {"path": "nowhere"}}))[0]


async def test_each_mcp_server_is_tried(configured, tmp_path):
    ledger = {"command": sys.executable, "args": [str(LEDGER), str(tmp_path / "ledger.txt")]}
    parts = await run_checks(configured(mcp={"ledger": ledger, "gone": {"command": "no-such-program"}}))
    assert [each.level for each in (*parts["mcp.ledger"], *parts["mcp.gone"])] == ["ok", "fault"]
    assert "'no-such-program' was not found" in parts["mcp.gone"][0].message


async def test_the_sandbox_is_tried_if_an_agent_has_the_shell(findings_of, monkeypatch):
    require("bwrap", package="bubblewrap")
    agents = {"default": {"model": "demo", "tools": ["shell"]}}
    assert await findings_of("shell") == []
    assert await findings_of("shell", agents=agents) == ["ok: shell: commands run in a sandbox with no network"]
    monkeypatch.setenv("PATH", "")
    assert "bubblewrap is not installed" in faults(await findings_of("shell", agents=agents))[0]


async def devices(synapse, account):
    return {each["device_id"] for each in (await synapse.call(account, "GET", "devices"))["devices"]}


class NoInbox:
    async def accept(self, events, cursor=None): ...

    async def cursor(self): ...


async def test_matrix_is_logged_in_to_once_and_the_bot_goes_on_with_that(
    findings_of, configured, team, synapse, tmp_path
):
    matrix, before = team.config["matrix"], await devices(synapse, team.hand)
    assert "M_FORBIDDEN" in faults(await findings_of("matrix", matrix=matrix | {"password": "not-the-password"}))[0]
    with ExitStack() as locks:
        lock_server(locks, tmp_path)
        assert faults(await findings_of("matrix", matrix=matrix)) == ["the running bot is not logged in"]
    assert not faults(await findings_of("matrix", matrix=matrix))
    [device] = await devices(synapse, team.hand) - before
    assert [each.name for each in tmp_path.glob("matrix/*/*")] == ["credentials.json"]

    channel = MatrixChannel(
        configured(matrix=matrix).settings.matrix, tmp_path / "matrix", NoInbox(), open_http=http_session
    )
    running = asyncio.create_task(channel.run())
    try:
        await until(lambda: not channel.problem)
        assert not faults(await findings_of("matrix", matrix=matrix))
    finally:
        running.cancel()
        await asyncio.wait([running])
    assert await devices(synapse, team.hand) == before | {device}


async def test_matrix_rooms_and_the_rate_limit(findings_of, team, synapse):
    hand = team.hand
    matrix = {"homeserver": synapse.url, "user_id": hand.user_id, "access_token": hand.token}
    own, other = [(await synapse.call(each, "POST", "createRoom", {}))["room_id"] for each in (hand, team.ana.account)]
    lines = await findings_of(
        "matrix", matrix=matrix, jobs=jobs(f"matrix:{own}", f"matrix:{other}", "matrix:#no:localhost")
    )
    assert faults(lines) == [
        f"jobs.j1.deliver_to: the bot is not in {other}",
        "jobs.j2.deliver_to: there is no room #no:localhost",
    ]
    assert "stock rate limit" in lines[-1] and f"{hand.user_id}/override_ratelimit" in lines[-1]
    assert "the token is for" in faults(await findings_of("matrix", matrix=matrix | {"user_id": "@other:localhost"}))[0]

    env = {"SYNAPSE_ADMIN_TOKEN": (await synapse.register("admin", admin=True)).token}
    fast = matrix | {"messages_per_second": 5}
    assert (await findings_of("matrix", env, matrix=fast))[-1].startswith("warning: the bot sends 5 events a second")
    await synapse.lift_limit(hand)
    assert (await findings_of("matrix", env, matrix=fast))[
        -1
    ] == "ok: the rate limit allows the bot's 5 events a second"
    assert "is lifted, but" in (await findings_of("matrix", env, matrix=matrix))[-1]
