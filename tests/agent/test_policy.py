"""The pure parts: verdicts, the choice of history, and the time."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.context.history import select
from agent.models.contract import Entry
from agent.permissions.directory import AccessSettings, Directory
from agent.permissions.rules import Allow, Ask, Deny, Policy, Rule
from agent.tools.clock import current_time
from agent.tools.contract import Tool, ToolError
from storage.records import Message, Person, Role
from tests.agent.rig import ANA, BEN, CY, DIRECTORY

READ, WRITE = Tool("read", "", {}, True, None), Tool("db__write", "", {}, False, None)
GUEST = Person("slack:UGUEST", "Gus", guest=True)


def verdict(rules, tool, *authors, directory=DIRECTORY):
    return Policy([Rule(**rule) for rule in rules], directory).verdict(tool, authors, (), in_doubt=False)


def test_the_first_rule_wins_and_with_none_reads_run_and_writes_ask():
    assert verdict([], READ, ANA) == Allow()
    assert isinstance(verdict([], WRITE, ANA), Ask)
    rules = [{"tools": ["db__*"], "users": [BEN.id], "action": "allow"}, {"action": "deny"}]
    assert [verdict(rules, WRITE, BEN), verdict(rules, WRITE, ANA), verdict(rules, READ, BEN)] == [
        Allow(),
        Deny(ANA),
        Deny(BEN),
    ]


def test_a_glob_gives_a_guest_nothing_but_does_hold_one_back():
    assert not DIRECTORY.admits(GUEST)
    named = Directory(AccessSettings(users=(GUEST.id,)), {}, {})
    assert isinstance(verdict([{"users": ["slack:*"], "action": "allow"}], WRITE, GUEST, directory=named), Ask)
    assert verdict([{"users": ["slack:*"], "action": "deny"}], READ, GUEST, directory=named) == Deny(GUEST)


def test_a_server_glob_matches_that_server_alone():
    directory = Directory(AccessSettings(users=("matrix:*:example.org",)), {}, {})
    ids = ["matrix:@a:example.org", "matrix:@a:notexample.org", "matrix:@a:example.org.test", "slack:U1"]
    assert [directory.admits(Person(each, "")) for each in ids] == [True, False, False, False]


people = st.lists(st.sampled_from([ANA, BEN, CY]), min_size=1, unique=True)
users = people.map(lambda some: [person.id for person in some])
rules = st.fixed_dictionaries({"action": st.sampled_from(["allow", "deny"]), "users": users}) | st.fixed_dictionaries(
    {"action": st.just("ask"), "users": users, "approvers": users}
)


@given(st.lists(rules, max_size=4), st.sampled_from([READ, WRITE]), people)
def test_a_turn_never_has_a_right_that_one_of_its_authors_lacks(rules, tool, authors):
    together = verdict(rules, tool, *authors)
    for alone in (verdict(rules, tool, author) for author in authors):
        if isinstance(alone, Deny):
            assert isinstance(together, Deny)
        elif isinstance(alone, Ask):
            assert isinstance(together, Deny) or set(alone.terms) <= set(together.terms)


@given(st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 4000)), max_size=8), st.integers(0, 50_000))
def test_the_history_fits_and_is_the_newest_part_from_a_request_on(earlier, newest):
    sizes = [size for exchange in earlier for size in exchange] + [newest]
    history = [
        Entry(Message(n, Role.ASSISTANT if n % 2 else Role.REQUEST, ANA, "é" * size, 0)) for n, size in enumerate(sizes)
    ]
    chosen = [entry.message for entry in select(history, context_tokens=4000)]
    assert sum(len(message.text.encode()) for message in chosen) <= 3 * 4000
    assert [message.id for message in chosen] == list(range(len(sizes)))[-len(chosen) :]
    assert chosen[0].role is Role.REQUEST


async def test_the_clock_knows_zones_and_refuses_other_things():
    assert re.fullmatch(
        r"\w+day \d{4}-\d\d-\d\d [\d:]{8} JST \(\+0900\)", await current_time.run({"timezone": "Asia/Tokyo"})
    )
    for zone in ("Mars/Olympus", "../etc", "", "Europe"):
        with pytest.raises(ToolError, match="not an IANA time zone"):
            await current_time.run({"timezone": zone})
