"""Logging in to the console, and who sees what there."""

import re
from dataclasses import replace

from bot.app.application import run_app
from bot.features.automation.jobs import store
from bot.web.login import create_operator_link
from storage.queries import logins, session_removal
from storage.reports import overview
from storage.schema import tables
from tests.support.console import console as console
from tests.support.console import row_ids
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

PAGES = ("", "sessions", "prompts", "usage", "automation", "account")
FOR_ADMINS = ("feedback", "undelivered", "health", "audit")


async def test_nobody_reads_anothers_dm_by_any_route_not_even_an_admin(console, slack, model, use, database_url):
    secret = "salary-91234"
    app = await console(database=database_url, rules=[{"tools": ["schedule"], "action": "allow"}])
    await use(app, Use("remind", text=secret, after="1h"), Use("recall", query=secret), text=secret, channel="DUANA")
    await slack.react(slack.posts()[-1], "-1")
    slack.errors["chat.postMessage"] = ["restricted_action"]
    model.answers(Say(secret), Say(Use("remember", text=secret)))
    for text in (f"{secret}?", secret):
        await slack.say(text, channel="DUANA")
        await app.idle()
    [session], turns = await row_ids(app, tables.sessions), await row_ids(app, tables.turns)
    routes = [*PAGES, *FOR_ADMINS, f"sessions/{session}", f"sessions?before={session}"]
    routes += [f"sessions/{session}?before={each}" for each in turns]
    routes += [f"sessions/{session}/{each}" for each in ("markdown", "jsonl", "pairs", "atif", "odd")]

    others = [await console.sign_in(user) for user in ("UBEN", "UBOSS")]
    for browser in (*others, await console.browser(Authorization="Bearer the-operators-token")):
        shown = {route: await browser.get(route) for route in routes}
        assert [route for route, (status, html) in shown.items() if secret in html or status >= 500] == []
        assert shown[f"sessions/{session}"][0] == 404
    assert "restricted_action" in shown["undelivered"][1] and "0 rated good, 1 poor" in shown["feedback"][1]
    ana = await console.sign_in("UANA")
    for route in ("sessions", f"sessions/{session}", f"sessions/{session}/markdown", "prompts", "automation"):
        assert secret in (await ana.get(route))[1]


async def test_a_job_from_a_dm_or_the_web_chat_runs_in_a_session_of_its_owners_alone(console, slack, model, use):
    app = await console(rules=[{"action": "allow"}])
    ana, boss = await console.sign_in("UANA"), await console.sign_in("UBOSS")
    await use(app, Use("schedule", name="check", prompt="Look into 91234.", every="1d"), channel="DUANA")
    model.answers(Say(Use("schedule", name="other", prompt="Look into 91234.", every="1d")), Say("Done."))
    await ana.http.post("/chat/messages", json={"id": "1", "text": "go"})
    await app.idle()
    model.answers(Say("It is 91234."))
    for job in await app.db.read(store.list_all):
        await boss.post("automation", job=job.name, verb="run")
    await app.idle()
    pages = ["sessions", "automation", *(f"sessions/{each}" for each in await row_ids(app, tables.sessions))]
    assert not [page for page in pages if "91234" in (await boss.get(page))[1]]
    assert len([page for page in pages[2:] if "It is 91234." in (await ana.get(page))[1]]) == 2


async def test_a_subagents_report_that_joins_anothers_turn_is_not_shown_to_them(console, slack, model):
    def script(heard):
        if "its-task" in heard.said:
            return Say("It is 91234.") if heard.results else Say(Use("remember", text="a"))
        calls = {"spawn": Use("spawn", name="kid", task="its-task"), "keep": Use("remember", text="b")}
        return Say(calls.get(heard.last.split()[-1], "Done."))

    app, model.script = await console(), script
    people = {user: await console.sign_in(user) for user in ("UANA", "UBEN")}
    thread = await slack.mention("spawn")
    await app.idle()
    await slack.mention("keep", user="UBEN", thread=thread)
    await app.idle()
    for prompt in await app.db.read(overview.open_prompts):
        await people[prompt.authors[0].id.removeprefix("slack:")].post("prompts", prompt=prompt.id, choice="approve")
        await app.idle()
    session = min(await row_ids(app, tables.sessions))
    for page in (f"sessions/{session}", f"sessions/{session}/markdown", f"api/v1/sessions/{session}/messages"):
        status, shown = await people["UBEN"].get(page)
        assert status == 200 and "91234" not in shown and ("someone else" in shown or "Withheld" in shown)


async def test_a_login_link_reaches_no_model_and_no_preview_spends_it(console, slack, use):
    app = await console()
    await slack.say("!console", channel="DUANA")
    await app.idle()
    link = re.search(r"login\?token=(\w+)", slack.finals()[0])
    [result] = await use(app, Use("read_channel"), channel="DUANA")
    assert "Open the console" in result and link[1] not in result
    synapse = await console.browser(**{"User-Agent": "Synapse (bot; +https://example.org)"})
    assert [(await each.get(link[0]))[0] for each in (synapse, await console.browser())] == [401, 200]


async def test_the_trail_of_a_dm_stays_closed_once_its_session_is_gone(console, use):
    app = await console()
    await use(app, Use("recall", query="salary-91234"), channel="DUANA")
    await app.db.write(session_removal.remove_family, *await row_ids(app, tables.sessions), keep_arguments=True)
    html = (await (await console.sign_in("UBOSS")).get("audit"))[1]
    assert "call done" in html and "91234" not in html and not await row_ids(app, tables.sessions)


async def test_in_a_shared_thread_each_sees_their_own_turns_and_an_admin_all(console, slack, use):
    app = await console()
    await use(app, Use("recall", query="what-ana-sought"), text="what-ana-asked")
    await use(app, Use("recall", query="what-ben-sought"), text="what-ben-asked", user="UBEN", thread=use.thread)
    [session] = await row_ids(app, tables.sessions)
    for user, wanted in (("UANA", ["ana"]), ("UBEN", ["ben"]), ("UBOSS", ["ana", "ben"]), ("UCY", [])):
        browser = await console.sign_in(user)
        html = str([await browser.get(f"sessions{each}") for each in ("", f"/{session}", f"/{session}/atif")])
        assert sorted(set(re.findall(r"what-(\w+)-", html))) == wanted
        assert {(await browser.get(page))[0] for page in FOR_ADMINS} == {200 if user == "UBOSS" else 403}


async def test_a_prompt_is_decided_with_the_chat_identitys_rights_and_only_by_our_own_form(
    console, slack, use, monkeypatch
):
    monkeypatch.setattr("bot.web.console.prompts.SETTLE_SECONDS", 60)  # The next page must show the decision's effect.
    app = await console(rules=[{"tools": ["remember"], "action": "ask", "approvers": ["slack:UBEN"]}])
    await use(app, Use("remember", text="A fact."), text="before-the-call", channel="DUANA")
    [prompt] = await row_ids(app, tables.prompts)
    ben, cy = await console.sign_in("UBEN"), await console.sign_in("UCY")
    html = (await ben.get("prompts"))[1]
    assert "A fact." in html and "its session" not in html and "A fact." not in (await cy.get("prompts"))[1]

    form = {"prompt": prompt, "choice": "approve"}
    operator = await console.browser(Authorization="Bearer the-operators-token")
    for forged in (ben.http.post("/prompts", data=form), operator.http.post("/prompts", data=form | {"csrf": ""})):
        assert (await forged).status == 403
    assert (await operator.http.post("/chat/messages", json={"id": "1", "text": "!console"})).status == 403
    await cy.http.post("/chat/decisions", json={"id": "1", "prompt_id": prompt, "choice": "approve"})
    await app.idle()
    assert slack.prompt()
    assert "Nothing waits for you" in (await ben.post("prompts", **form))[1]
    await app.idle()
    assert "Approved by Ben." in [each.footer for each in slack.dms("UANA")]


async def test_a_prompt_in_the_operators_api_session_goes_to_the_admins(console, slack, model):
    app = await console()
    model.answers(Say(Use("remember", text="A fact.")), Say("Done."))
    program = (await console.browser(Authorization="Bearer the-operators-token")).http
    session = await (await program.post("/api/v1/sessions", json={})).json()
    await program.post(f"/api/v1/sessions/{session['id']}/messages", json={"text": "go"})
    await app.idle()
    assert "For an admin to decide" in slack.dms("UBOSS")[0].footer
    operator = await console.browser()
    await operator.get((await create_operator_link(app.db, "")).removeprefix("/"))
    [prompt] = await row_ids(app, tables.prompts)
    assert "A fact." in (await operator.get("prompts"))[1]
    await operator.post("prompts", prompt=prompt, choice="approve")
    await app.idle()
    assert model.heard[-1].results == ["Kept as memory 1."]


async def test_logins_and_tokens_are_hashed_and_end_when_revoked_or_when_access_does(console, slack, configured):
    app = await console()
    ana, ben, boss = [await console.sign_in(user) for user in ("UANA", "UBEN", "UBOSS")]
    token = re.search(r"th_\w+", (await ana.post("account", label="CI", days="7"))[1])[0]
    program = await console.browser(Authorization=f"Bearer {token}")
    assert "Your usage" in (await program.get("usage"))[1] and token not in (await ana.get("account"))[1]
    assert token not in str(await app.db.read(lambda conn: conn.execute(tables.logins.select()).all()))

    [made] = [each for each in await app.db.read(logins.list_active, 0) if each.kind == "token"]
    assert round(made.expires_at - made.created_at) == 7 * 86400
    assert (await ben.post("account", revoke=made.id))[0] == 404
    await boss.post("account", revoke=made.id)
    assert [(await each.get("usage"))[0] for each in (program, ana)] == [401, 200]
    await app.reload(configured(access={"users": ["slack:UBEN"]}))
    assert [(await each.get("usage"))[0] for each in (ana, ben, boss)] == [401, 200, 401]


async def test_the_web_chat_is_no_way_round_a_guests_limits_or_the_allowed_places(console, slack, model, configured):
    access = {"users": ["slack:*", "slack:UGUEST"]}
    app = await console(access=access, rules=[{"users": ["slack:*"], "tools": ["remember"], "action": "allow"}])
    gus = await console.sign_in("UGUEST")
    model.answers(Say(Use("remember", text="A fact.")))
    await gus.http.post("/chat/messages", json={"id": "1", "text": "go"})
    await app.idle()
    assert model.heard[0].last == "Gus: go" and "Gus wants to run" in (await gus.get("prompts"))[1]
    await app.reload(configured(access=access | {"places": ["slack:*"]}))
    await gus.http.post("/chat/messages", json={"id": "2", "text": "again"})
    await app.idle()
    assert not any("again" in each.said for each in model.heard)


async def test_a_refused_post_is_retried_once_and_odd_requests_get_no_500(console, slack, database_url):
    app = await console(database=database_url)
    boss = await console.sign_in("UBOSS")
    slack.errors["chat.postMessage"] = ["is_archived"]
    thread = await slack.mention("hello")
    await app.idle()
    marker = re.search(r'name="post" value="(\w+)"', (await boss.get("undelivered"))[1])[1]
    assert [(await boss.post("undelivered", post=marker, verb="retry"))[0] for _ in range(2)] == [200, 409]
    assert await until(lambda: slack.finals(thread)) == ["You said: Ana: hello"]

    for page in ("sessions/%00", "sessions?before=%00", f"audit?before={'9' * 30}", "usage?days=²", "deliveries/9"):
        assert (await boss.get(page))[0] in (200, 404)
    for page in ("prompts", "automation", "undelivered", "health", "account", "deliveries/x"):
        assert 400 <= (await boss.post(page, prompt="\0", job="\0", verb="run", post="\0"))[0] < 500


async def test_links_have_the_port_from_the_command_line_also_after_a_reload(configured):
    async with run_app(replace(configured(), port=9123), {}) as app:
        assert app.runtime.config.url == "http://127.0.0.1:9123"
        assert await app.reload(configured()) == []
        assert app.runtime.config.url == "http://127.0.0.1:9123"
