"""Learns a server's quirks from the requests that it refuses."""

import re
from collections.abc import Collection
from dataclasses import replace

from agent.llm.apis.base import ProviderQuirks
from agent.llm.errors.classification import is_overflow
from agent.llm.errors.server_errors import HttpStatusError

_ABOUT_PROVIDER_STATE = re.compile(
    r"reasoning_content|reasoning_details|extra_content|encrypted.content|\brs_|\.reasoning|phase"
)
_MISSING_REASONING = re.compile(
    r"reasoning.content.{0,60}(passed back|is missing|is required)|missing.{0,20}reasoning.content", re.IGNORECASE
)
_MISSING_SIGNATURE = re.compile(r"missing.{0,20}thought.signature", re.IGNORECASE)
_WRONG_ROLE_ORDER = re.compile(r"user.{0,40}(after|follow).{0,40}tool|last role|roles must alternate", re.IGNORECASE)
_WRONG_CALL_ID = re.compile(r"call.id.{0,160}(length of 9|9 (char|alpha)|alphanumeric)", re.IGNORECASE)
_OTHER_MAX_TOKENS_KEY = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def adjust_quirks(
    quirks: ProviderQuirks, error: HttpStatusError, optional_keys: Collection[str]
) -> ProviderQuirks | None:
    """Return quirks with which the refused request may succeed, or None if the refusal suggests none.

    `optional_keys` are the keys of the request's body that could be left out.
    """
    message = error.message
    if error.status not in (400, 422, 500) or is_overflow(error):
        return None
    if _WRONG_ROLE_ORDER.search(message) and not quirks.needs_filler_after_tools:
        return replace(quirks, needs_filler_after_tools=True)
    if _WRONG_CALL_ID.search(message) and not quirks.needs_short_call_ids:
        return replace(quirks, needs_short_call_ids=True)
    if _MISSING_REASONING.search(message):
        return replace(quirks, takes_state_back=True, needs_reasoning=True)
    if _MISSING_SIGNATURE.search(message):
        return replace(quirks, takes_state_back=True, needs_signatures=True)
    if key := _find_refused_key(error, optional_keys):
        if key in _OTHER_MAX_TOKENS_KEY:
            return replace(quirks, max_tokens_key=_OTHER_MAX_TOKENS_KEY[key])
        return replace(quirks, refused_keys=quirks.refused_keys | {key})
    if _ABOUT_PROVIDER_STATE.search(message):
        # Try the opposite, since one server refuses its own reasoning and another refuses a request without it.
        return replace(quirks, takes_state_back=not quirks.takes_state_back)
    return None


def _find_refused_key(error: HttpStatusError, optional_keys: Collection[str]) -> str | None:
    """Return the optional key that the error is about. If it names several, the longest counts."""
    message = error.message
    for key in sorted(optional_keys, key=len, reverse=True):
        is_named = error.status != 500 and re.search(rf"(?<![\w.]){re.escape(key)}(?!\w)", message)
        means_state = key == "reasoning" and _ABOUT_PROVIDER_STATE.search(message)
        if is_named and key != "max_output_tokens" and not means_state:
            return key
    if "include" in optional_keys and "ncrypted content is not supported" in message:
        return "include"
    return None
