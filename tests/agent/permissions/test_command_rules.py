"""How rules read a command line."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.matching.patterns import MatchResult, match_arguments
from agent.sandbox.command_line import split_command_line


def match_command(line, *globs):
    return match_arguments({"command": split_command_line(line)}, {}, {"command": globs})


@pytest.mark.parametrize(
    "line", ["git status", " git  status -s", "git status 2>&1", "git status && git log", "git log --grep 'a; $(b)'"]
)
def test_a_line_fits_if_each_of_its_commands_does(line):
    assert match_command(line, "git status*", "git log*") is MatchResult.YES


@pytest.mark.parametrize(
    "rest",
    [
        "; rm x",
        " && rm x",
        " | rm x",
        " & rm x",
        "\nrm x",
        " $(rm x)",
        " `rm x`",
        ' "$(rm x)"',
        " <(rm x)",
        " #'\nrm x #'",
    ],
)
def test_a_chained_command_spoils_an_allowance_and_meets_a_denial(rest):
    assert (
        match_command(f"git status{rest}", "git status*")
        is match_command(f"git status{rest}", "rm *")
        is MatchResult.MAYBE
    )


def test_a_redirection_fits_only_a_rule_that_spells_the_line_out_or_allows_all():
    assert [match_command("ls > x", glob) for glob in ("ls*", "ls > x", "*", "rm *")] == [
        MatchResult.MAYBE,
        MatchResult.YES,
        MatchResult.YES,
        MatchResult.NO,
    ]


@pytest.mark.parametrize(
    "line",
    ['f=a; rm "$f"', "cd b && rm $(ls)", "rm {a,b}", 'for f in *; do rm "$f"; done', "X=1 sudo rm x", "{ rm x; }"],
)
def test_a_denial_meets_a_command_in_its_everyday_spellings(line):
    assert match_command(line, "rm *") is not MatchResult.NO


@pytest.mark.parametrize(
    "line", ["/bin/rm x", r"\rm x", "'rm' x", "bash -c 'rm x'", "timeout 5 /usr/bin/env rm x", 'eval "rm x"']
)
def test_a_denial_meets_a_command_by_its_path_in_quotes_or_behind_a_starter_and_allows_none_of_them(line):
    assert match_command(line, "rm *") is MatchResult.MAYBE


def test_a_path_in_a_command_is_in_doubt_only_if_it_climbs():
    assert (
        match_command("./gradlew test", "./gradlew *") is MatchResult.YES
        and match_command("./test.sh // x", "rm -rf /*") is MatchResult.NO
    )
    assert match_command("cat docs/a ../x", "cat docs/*") is MatchResult.MAYBE


PIECES = ["ok", "bad", " ", ";", "&", "|", "\n", "'", '"', "\\", "$", "(", ")", "`", "#", " 2>&1", "\r", "{", "}"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_bash_runs_nothing_else_for_a_line_that_fits(pieces):
    if match_command(line := "ok " + "".join(pieces), "ok", "ok *") is MatchResult.YES:
        script = f"ok() {{ :; }}; bad() {{ echo ran >&3; }}; exec 3>&1\n{line}"
        done = subprocess.run(["bash", "-c", script], capture_output=True, check=False)
        assert not done.stdout and b"not found" not in done.stderr
