"""The pure parts: verdicts, the choice of history, and the time."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.builtin_tools.clock import current_time
from agent.permissions.directory import AccessSettings, UserDirectory
from agent.permissions.policy import (
    AllowVerdict,
    AskVerdict,
    DenyVerdict,
    PolicyContext,
    RepeatReason,
    Rule,
    ToolPolicy,
)
from agent.tools.base import Tool, ToolError
from storage.records import Person
from tests.support.turn_rig import ANA, BEN, CALLER, CY, DIRECTORY

READ, WRITE = Tool("read", "", {}, True, None), Tool("db__write", "", {}, False, None)
GUEST = Person("slack:UGUEST", "Gus", guest=True)


def policy(rules, directory=DIRECTORY):
    return ToolPolicy([Rule(**rule) for rule in rules], directory)


def verdict(rules, tool, *authors, directory=DIRECTORY, arguments=None, **policy_context):
    return policy(rules, directory).verdict(tool, arguments or {}, PolicyContext(authors, **policy_context))


def test_the_first_rule_wins_and_with_none_reads_run_and_writes_ask():
    assert verdict([], READ, ANA) == AllowVerdict("default")
    assert isinstance(verdict([], WRITE, ANA), AskVerdict)
    rules = [{"tools": ["db__*"], "users": [BEN.id], "action": "allow", "name": "dba"}, {"action": "deny"}]
    assert verdict(rules, WRITE, BEN) == AllowVerdict("dba")
    assert verdict(rules, WRITE, ANA) == DenyVerdict("rules[2]", "the rules do not allow Ana this call")
    assert isinstance(verdict(rules, READ, BEN), DenyVerdict)


def test_a_glob_gives_a_guest_nothing_but_does_hold_one_back():
    assert not DIRECTORY.admits(GUEST)
    named = UserDirectory(AccessSettings(users=(GUEST.id,)), {}, {})
    assert isinstance(verdict([{"users": ["slack:*"], "action": "allow"}], WRITE, GUEST, directory=named), AskVerdict)
    assert isinstance(verdict([{"users": ["slack:*"], "action": "deny"}], READ, GUEST, directory=named), DenyVerdict)


def test_a_rule_may_go_by_place_and_by_agent():
    rules = [{"places": ["slack:#Ops", "matrix:!a"], "agents": ["ops"], "action": "allow"}, {"action": "deny"}]
    scenes = [(("slack:C1", "slack:#ops"), "ops"), (("matrix:!b", "matrix:!a"), "ops"), (("slack:C2",), "ops")]
    scenes.append((("matrix:!a",), "default"))
    found = [type(verdict(rules, WRITE, ANA, places=places, agent=agent)) for places, agent in scenes]
    assert found == [AllowVerdict, AllowVerdict, DenyVerdict, DenyVerdict]


@pytest.mark.parametrize(
    ("wanted", "arguments", "allowed", "denied"),
    [
        ({"env": "prod"}, {"env": "prod"}, True, True),
        ({"env": "prod"}, {"env": "staging"}, False, False),
        ({"env": "prod"}, {}, False, False),
        ({"env": "prod"}, {"env": " PROD"}, False, True),
        ({"env": ["dev", "test-*"]}, {"env": "test-7"}, True, True),
        ({"env": "prod", "force": True}, {"env": "prod", "force": False}, False, False),
        ({"force": True}, {"force": "true"}, True, True),
        ({"count": 5}, {"count": 5.0}, True, True),
        ({"region": "eu"}, {}, True, True),
        ({"path": "/srv/*"}, {"path": "/srv/a/b.txt"}, True, True),
        ({"path": "/srv/*"}, {"path": "/srv/../etc/passwd"}, False, True),
        ({"path": "/etc/*"}, {"path": "//etc/passwd"}, False, True),
        ({"url": "https://a.example/*"}, {"url": "https://a.example/b"}, True, True),
        ({"files": "docs/*"}, {"files": ["docs/a", "docs/b"]}, True, True),
        ({"files": "docs/*"}, {"files": ["docs/a", "src/b"]}, False, True),
        ({"target.env": "prod"}, {"target": {"env": "prod"}}, True, True),
        ({"target.env": "prod"}, {"target": '{"env": "prod"}'}, False, True),
        ({"hosts.env": "prod"}, {"hosts": [{"env": "dev"}, {"env": "prod"}]}, False, True),
    ],
)
def test_arguments_that_only_may_fit_get_no_right_but_are_held_back(wanted, arguments, allowed, denied):
    tool = Tool("deploy", "", {"properties": {"region": {"default": "eu"}}}, False, None)
    allowing = [{"arguments": wanted, "action": "allow"}]
    denying = [{"arguments": wanted, "action": "deny"}, {"action": "allow"}]
    assert isinstance(verdict(allowing, tool, ANA, arguments=arguments), AllowVerdict) == allowed
    assert isinstance(verdict(denying, tool, ANA, arguments=arguments), DenyVerdict) == denied


def test_a_rule_in_doubt_does_not_hide_a_stricter_one_behind_it():
    rules = [{"arguments": {"path": "/tmp/*"}, "action": "ask"}, {"action": "deny"}]
    assert isinstance(verdict(rules, WRITE, ANA, arguments={"path": "/tmp/a"}), AskVerdict)
    assert isinstance(verdict(rules, WRITE, ANA, arguments={"path": "/tmp/../etc"}), DenyVerdict)


def test_a_server_glob_matches_that_server_alone():
    directory = UserDirectory(AccessSettings(users=("matrix:*:example.org",)), {}, {})
    ids = ["matrix:@a:example.org", "matrix:@a:notexample.org", "matrix:@a:example.org.test", "slack:U1"]
    assert [directory.admits(Person(each, "")) for each in ids] == [True, False, False, False]


people = st.lists(st.sampled_from([ANA, BEN, CY, GUEST]), min_size=1, unique=True)
patterns = st.lists(st.sampled_from([ANA.id, BEN.id, GUEST.id, "slack:*", "role:oncall"]), min_size=1, max_size=2)
conditions = {
    "users": patterns,
    "places": st.just(["slack:#ops"]),
    "agents": st.just(["ops"]),
    "arguments": st.just({"env": "prod"}),
}
terms = {"approvers": patterns, "quorum": st.integers(1, 2), "self_approve": st.booleans()}
rules = st.lists(
    st.fixed_dictionaries({"action": st.sampled_from(["allow", "deny"])}, optional=conditions)
    | st.fixed_dictionaries({"action": st.just("ask")}, optional=conditions | terms),
    max_size=4,
)
tools = st.sampled_from([READ, WRITE])
ARGUMENTS = [{}, {"env": "prod"}, {"env": "PROD"}, {"env": "dev"}]
wheres = st.tuples(
    st.sampled_from([("slack:#ops",), ("slack:dm",)]), st.sampled_from(["ops", "default"]), st.booleans()
)
WITH_GUEST = UserDirectory(AccessSettings(users=("slack:*", GUEST.id)), {}, {"oncall": (BEN.id, CY.id)})


@settings(max_examples=400)
@given(rules, tools, st.sampled_from(ARGUMENTS), people, wheres, people, st.sampled_from([None, *RepeatReason]))
def test_a_turn_never_has_a_right_that_one_of_its_authors_lacks(
    rules, tool, arguments, authors, where, granted, repeat
):
    judge = policy(rules, WITH_GUEST)
    grants = {
        (person.id, Rule(**rule).requirement.rule) for person in granted[1:] for rule in [*rules, {"action": "ask"}]
    }
    together = judge.verdict(tool, arguments, PolicyContext(authors, *where), grants, repeat)
    for author in authors:
        alone = judge.verdict(tool, arguments, PolicyContext([author], *where), grants, repeat)
        if isinstance(alone, DenyVerdict):
            assert isinstance(together, DenyVerdict)
        elif isinstance(alone, AskVerdict) and not isinstance(together, DenyVerdict):
            assert {each for each in alone.requirements if each.label != "never twice"} <= set(together.requirements)
        assert judge.offers(tool, PolicyContext([author], *where)) or not judge.offers(
            tool, PolicyContext(authors, *where)
        )


@settings(max_examples=400)
@given(rules, tools, people, wheres)
def test_a_tool_is_held_back_from_the_model_only_if_every_call_would_be_denied(rules, tool, authors, where):
    judge, policy_context = policy(rules, WITH_GUEST), PolicyContext(authors, *where)
    denied = [isinstance(judge.verdict(tool, arguments, policy_context), DenyVerdict) for arguments in ARGUMENTS]
    assert judge.offers(tool, policy_context) or all(denied)
    if not any("arguments" in rule for rule in rules):
        assert judge.offers(tool, policy_context) != denied[0]


async def test_the_clock_knows_zones_and_refuses_other_things():
    assert re.fullmatch(
        r"\w+day \d{4}-\d\d-\d\d [\d:]{8} JST \(\+0900\)", await current_time.run({"timezone": "Asia/Tokyo"}, CALLER)
    )
    for zone in ("Mars/Olympus", "../etc", "", "Europe"):
        with pytest.raises(ToolError, match="not an IANA time zone"):
            await current_time.run({"timezone": zone}, CALLER)
