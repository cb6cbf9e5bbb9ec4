"""Whom `access.blocked` covers."""

import pytest

from agent.permissions.directory import AccessSettings, UserDirectory
from agent.permissions.groups import UserGroups
from storage.records import Person

ANA, BEN = Person("slack:UANA", "Ana"), Person("slack:UBEN", "Ben")


def directory(*blocked, groups=None):
    access = AccessSettings(users=["*", ANA.id], admins=[ANA.id], blocked=blocked)
    people = {"ana": [ANA.id, "matrix:@ana:example.org"]}
    return UserDirectory(access, people, {"left": [ANA.id], "oncall": [ANA.id, BEN.id]}, groups)


@pytest.mark.parametrize("pattern", [ANA.id, "slack:uana", "slack:UA*", "role:left", "matrix:@ana:example.org"])
def test_a_block_wins_over_users_admins_and_roles(pattern):
    people = directory(pattern)
    assert not (people.admits(ANA) or people.is_admin(ANA) or people.matches(ANA, ["role:oncall"]))
    assert people.admits(BEN) and list(people.listed_people(["role:oncall"])) == [BEN.id]


async def test_a_group_blocks_its_members_and_everyone_while_it_can_not_be_read():
    async def read():
        return {"slack:@left": [ANA.id]}

    (groups := UserGroups(["slack:@left"])).add_source(read)
    people = directory("slack:@left", groups=groups)
    assert not people.admits(BEN)
    await groups.refresh()
    assert people.admits(BEN) and not people.admits(ANA)


def test_a_glob_blocks_a_guest_who_is_named_in_users():
    assert not directory("slack:UA*").admits(Person(ANA.id, "Ana", guest=True))


@pytest.mark.parametrize("pattern", ["slack:BMON", "bot:slack:BMON"])
def test_a_listed_bot_is_blocked_by_either_form_of_its_id(pattern):
    assert not directory(pattern).admits(Person("bot:slack:BMON", "Monitor"))
    assert directory(pattern).admits(Person("bot:slack:BOTHER", "Other"))
