"""The config's loader and model, with all features."""

from functools import partial

from bot.app.features import FEATURES
from bot.config import loader
from bot.config.settings import settings_model
from bot.feature_api.feature import Feature, check_all_folders, create_features

load_config = partial(loader.load_config, features=FEATURES)
Settings = settings_model(FEATURES)


def add_tools(monkeypatch, *tools):
    """Gives the bots that this test starts in its own process one more feature, with these tools."""

    class TestTools(Feature):
        async def setup(self, settings, core, registry):
            registry.add_tools(tools, rank=125)

    monkeypatch.setattr(Settings, "features", (*FEATURES, TestTools))


def check_folders(config):
    """Checks the config's folders as a start does, with those of all features."""
    return check_all_folders(config, create_features(config))
