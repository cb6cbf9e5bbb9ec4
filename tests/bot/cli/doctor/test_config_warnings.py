"""`doctor` reports a platform on which nobody may use the bot."""

import pytest

from bot.cli.doctor.config_warnings import find_config_gaps
from bot.runtime.findings import FindingLevel
from tests.support.config import Settings

PLATFORMS = {
    "slack": {"bot_token": "xoxb-1", "app_token": "xapp-1"},
    "matrix": {"homeserver": "https://m.example.org", "user_id": "@hand:example.org", "password": "secret"},
}
ANA = "matrix:@ana:example.org"


@pytest.mark.parametrize(
    ("sections", "closed"),
    [
        ({}, ["Matrix"]),
        ({"access": {"users": ["slack:*"], "admins": ["slack:UBOSS"]}}, ["Matrix"]),
        ({"access": {"users": ["matrix:*:example.org"]}}, ["Slack"]),
        ({"access": {"users": ["slack:*", ANA], "blocked": [ANA]}}, ["Matrix"]),
        ({"access": {"users": ["*"], "blocked": ["slack:*"]}}, ["Slack"]),
        ({"access": {"admins": [ANA]}}, []),
        ({"access": {"users": ["slack:*", "role:team"]}, "roles": {"team": [ANA]}}, []),
        ({"access": {"users": ["slack:UANA"]}, "people": {"ana": ["slack:UANA", ANA]}}, []),
    ],
)
def test_a_platform_that_lets_in_nobody_is_a_fault(sections, closed):
    faults = [
        each.message
        for each in find_config_gaps(Settings.model_validate(PLATFORMS | sections))
        if each.level is FindingLevel.FAULT
    ]
    assert [each.partition(" lets in nobody")[0] for each in faults] == closed
