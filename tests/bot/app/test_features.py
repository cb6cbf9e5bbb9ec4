"""Every feature is optional, and a config that is refused changes nothing that is running."""

import re

import pytest

from agent.builtin_tools.clock import current_time
from bot.app.features import FEATURES
from bot.config.base import StartError
from bot.config.settings import settings_model
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from tests.support.config import Settings
from tests.support.console import console as console
from tests.support.fakes.model import Say, Use
from tests.support.real.programs import ROOT


def folder_of(feature):
    return feature.__module__.split(".")[2]


LEFT_OUT = {folder_of(feature): [feature] for feature in FEATURES} | {"all": FEATURES}


def test_every_folder_is_one_listed_feature():
    folders = [file.parent.name for file in (ROOT / "bot/features").glob("*/__init__.py")]
    assert sorted(folders) == sorted(map(folder_of, FEATURES))


@pytest.mark.parametrize("left_out", LEFT_OUT.values(), ids=LEFT_OUT)
async def test_the_bot_works_with_a_feature_left_out(left_out, console, slack, model, monkeypatch):
    features = [feature for feature in FEATURES if feature not in left_out]
    monkeypatch.setattr("tests.support.app_fixtures.Settings", settings_model(features))
    app = await console()
    assert [type(feature) for feature in app.process.features] == features

    model.answers(Say(Use("current_time")), Say("Here I am."))
    thread = await slack.mention("Hello?")
    await app.idle()
    assert slack.finals() == ["Here I am."]

    for command, expected in (("!help all", "`!stop [all]`"), ("!status", "Session:"), ("!stop", "")):
        await slack.mention(command, thread=thread)
        await app.idle()
        assert expected in slack.finals()[-1] and "⚠️" not in slack.finals()[-1]

    admin = await console.sign_in("UBOSS")
    navigation = (await admin.get("sessions"))[1].partition("<nav")[2].partition("</nav>")[0]
    pages = re.findall(r'href="\./(\w*)"', navigation)
    assert "health" in pages and [page for page in pages if (await admin.get(page))[0] != 200] == []


async def test_a_reload_that_a_later_feature_refuses_changes_nothing(start, configured, use, model, monkeypatch):
    activated = []

    class Early(Feature):
        async def setup(self, settings, core, registry):
            registry.on_activate(lambda: activated.append(settings.backlog))

    class Late(Feature):
        async def setup(self, settings, core, registry):
            if settings.backlog == 2:
                raise StartError("refused")

    monkeypatch.setattr(Settings, "features", (Early, *FEATURES, Late))
    app = await start(backlog=1)
    runtime = app.runtime
    upstream = runtime.core.models.upstreams["main"]
    slots = upstream.slots.count
    changed = {"main": upstream.settings.model_copy(update={"slots": slots + 1})}

    with pytest.raises(StartError, match="refused"):
        await app.reload(configured(backlog=2, upstreams=changed))
    assert app.runtime is runtime and activated == [1] and upstream.slots.count == slots

    await app.reload(configured(backlog=3))
    assert activated == [1, 3] and app.runtime.core.models.upstreams["main"] is upstream
    await app.reload(configured(backlog=4, upstreams=changed))
    assert app.runtime.core.models.upstreams["main"].slots.count == slots + 1


def test_two_features_cannot_add_tools_of_one_name():
    registry = FeatureRegistry()
    registry.add_tools([current_time], rank=1)
    registry.add_tools([current_time], rank=2)
    with pytest.raises(ValueError, match="current_time"):
        registry.checked_tools(reserved_names=())
