"""The mark for silence, as models spell it."""

import pytest

from agent.util.silence import is_silent, without_mark

SILENT = """\
[SILENT]|[silent]|[Silent].|SILENT|Silent.|**SILENT**|`[SILENT]`|*[SILENT]*|"[SILENT]"|[ SILENT ]|[[SILENT]]|[SILENT
<SILENT>|<silent/>|(silent)|{SILENT}|【SILENT】|\\[SILENT\\]|[SILENCE]|[SLIENT]|[**SILENT**]|> [SILENT]|- [SILENT]
NO_REPLY|[NO REPLY]|[no_response]|(staying silent)|[SILENT] 🤫|[SILENT][SILENT]|Answer: [SILENT]|# [SILENT]
{"response": "[SILENT]"}|[SILENT] Nothing to report.|No new alerts. [SILENT]|[SILENT] - all checks passed
There's nothing worth telling, so: [SILENT]"""
SPREAD_OUT = ["", " \n", "```\n[SILENT]\n```", "```text\nSILENT\n```", "All good.\n\n[SILENT]", "\u200b[SILENT]\ufeff"]
FULL_WIDTH = "".join(chr(ord(each) + 0xFEE0) for each in "[SILENT]")


@pytest.mark.parametrize("answer", [*SILENT.replace("\n", "|").split("|"), *SPREAD_OUT, FULL_WIDTH])
def test_a_spelling_of_the_mark_is_silence(answer):
    assert is_silent(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "The pager has been silent since noon.",
        "Silent failures: 3",
        "No response from db1.",
        "Status: no response",
        "db1:\n(silent)",
        "All good.",
        "I answer [SILENT] when there is no news.",
        "[SILENT] is the mark that the job uses.",
        "To keep a job quiet, have it answer `[SILENT]`",
        "The alert was muted (silent)",
        "Add this:\n```ini\n[silent]\nlevel = 3\n```",
        "数据库 silent",
    ],
)
def test_an_answer_that_only_mentions_the_mark_is_left_whole(answer):
    assert not is_silent(answer) and without_mark(answer) == answer


@pytest.mark.parametrize("shape", ["{}\n\n[SILENT]", "**[silent]**\n{}", "[SILENT] {}", "{} [SILENT]", "<SILENT>\n{}"])
def test_news_beside_the_mark_is_kept_without_it(shape):
    answer = shape.format("The disk is full.")
    assert not is_silent(answer) and without_mark(answer) == "The disk is full."
