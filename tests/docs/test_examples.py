"""The manual's clients are run against the bot, and its samples and lists are compared with the real ones."""

import asyncio
import json
import os
import re

import pytest
import yaml

from bot.features.automation.webhooks.callbacks import result_json
from storage.queries import runs
from tests.support import gateways
from tests.support.fakes.model import Say, Use
from tests.support.manual import PAGES, blocks, cells, spans
from tests.support.real.programs import require
from tests.support.waiting import until

USUAL_ADDRESS = "http://127.0.0.1:8780"

front = gateways.front


async def test_the_apis_script_asks_approves_and_gets_the_answer(front, model):
    require("jq", package="jq")
    require("curl", package="curl")
    team = await front()
    model.answers(Say(Use("remember", text="It is noon in Tokyo.")), Say("Noon."))
    script = "".join(blocks(PAGES["docs/api.md"], "sh")).replace(USUAL_ADDRESS, team.url)
    env = {"PATH": os.environ["PATH"], "TOKEN": team.ana.token}
    shell = await asyncio.create_subprocess_exec("bash", "-ec", script, env=env, stdout=asyncio.subprocess.PIPE)
    assert (await shell.communicate())[0] == b"\napproved\nNoon.\n"


@pytest.mark.parametrize("program", blocks(PAGES["docs/fronts.md"], "python"), ids=["a2a", "openai"])
async def test_a_fronts_client_prints_the_answer(front, model, program, monkeypatch):
    team, printed = await front(), []
    model.answers(Say("Noon."))
    monkeypatch.setenv("TOKEN", team.ana.token)
    await asyncio.to_thread(exec, program.replace(USUAL_ADDRESS, team.url), {"print": printed.append})
    assert "Noon." in str(printed)


async def test_the_table_of_metrics_is_whole(front):
    team = await front()
    async with team.http.get(f"{team.url}/metrics", headers=team.operator.headers) as response:
        served = set(re.findall(r"# TYPE threadhand_(?!process_)(\w+)", await response.text()))
    table = PAGES["docs/monitoring.md"].partition("| `threadhand_…`")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in spans(cells(row)[0])}
    assert listed == served | {"process_…", "backup_age_seconds"}


async def test_alertmanagers_address_is_the_route_and_the_samples_have_the_real_fields(front):
    team = await front(webhooks={"alerts": {"verify": "bearer", "secret": "the-secret"}})
    [receiver] = yaml.safe_load(*blocks(PAGES["docs/recipes.md"], "yaml"))["receivers"]
    url, page = receiver["webhook_configs"][0]["url"].replace(USUAL_ADDRESS, team.url), PAGES["docs/webhooks.md"]
    async with team.http.post(url, json={}, headers={"Authorization": "Bearer the-secret"}) as response:
        [receipt] = (json.loads(each) for each in spans(page) if each.startswith('{"id"'))
        assert (await response.json()).keys() == receipt.keys()
    [run] = await until(lambda: team.app.db.read(runs.latest, ["webhook:alerts"], 1))
    assert result_json(run).keys() == json.loads(*blocks(page, "json")).keys()


async def test_the_manual_names_every_built_in_tool(start):
    app = await start(agents={"default": {"model": "main/scripted", "tools": ["*", "shell", "create_project"]}})
    named = {each.partition("(")[0] for page in ("tools", "workflows") for each in spans(PAGES[f"docs/{page}.md"])}
    assert app.runtime.core.agents.agents["default"].toolbox.catalog().tools.keys() - named == set()
