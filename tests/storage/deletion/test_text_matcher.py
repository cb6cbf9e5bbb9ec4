"""What is taken for a copy of a deleted text, and what is not."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.deletion.text_matcher import TextMatcher


@pytest.mark.parametrize(
    "secret",
    [
        "hunter2",
        "sk-live-4f9a/Qz+81=",
        "correct-horse-battery",
        "4111 1111 1111 1111 0000 2222 3333",
        "903112",
        "geheimPäßwort",
    ],
)
@pytest.mark.parametrize(
    "spell",
    [str, str.upper, "`{}`".format, "key={}&next".format, lambda text: json.dumps(f"\n{text}", ensure_ascii=False)],
)
def test_a_secret_is_removed_however_it_is_quoted(secret, spell):
    cleaned = TextMatcher.of(f"please try {secret} for me").blank_out(f"I ran it with {spell(secret)} today.")
    assert cleaned.startswith("I ran it with ") and cleaned.endswith(" today.") and "[deleted]" in cleaned
    assert secret[1:5].lower() not in cleaned.lower()


def test_a_secret_is_found_in_a_url():
    assert TextMatcher.of("use a+b/c=91x77").has_secret(f"https://example.org/?key={quote('a+b/c=91x77', safe='')}")


@pytest.mark.parametrize(
    "said",
    [
        "Ben is being let go",
        "I heard that the Lisbon office closes at the end of May",
        "北京办公室将于五月底关闭请保密",
    ],
)
def test_a_sentence_is_removed_where_it_is_quoted(said):
    assert TextMatcher.of(said).blank_out(f'You wrote: "{said}". Noted.') == 'You wrote: "[deleted]". Noted.'


def test_words_that_an_answer_shares_by_chance_stay():
    answer = (
        "To rotate the deploy keys on 2030-01-31 at 10:30, open Settings, version 3.11, and follow the documentation."
    )
    asked = "How do I rotate the deploy keys by 2030-01-31 10:30 in 3.11? The documentation is unclear."
    assert TextMatcher.of(asked).blank_out(answer) == answer


@given(st.text(), st.text())
def test_no_text_makes_it_fail_and_a_cleaned_text_quotes_no_secret(deleted, other):
    telltales = TextMatcher.of(deleted)
    cleaned = telltales.blank_out(f"{other} {deleted}")
    assert not telltales.has_secret(cleaned.replace("[deleted]", " _gone_ "))
