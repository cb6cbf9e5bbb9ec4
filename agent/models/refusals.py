"""What a server's refusal means: for the person, for a retry, and for how to ask next time."""

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from agent.models.complaints import Complaint, StatusError
from agent.models.contract import ModelError, Overflow
from agent.models.wire import Manner

_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count|max_model_len|maximum (model|prompt) length|request_too_large",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:n_ctx\W+|(?:context|model|prompt) (?:length|size|window)(?: is| of)?(?: only)? \(?|allowed \()(\d{4,8})"
    r"|(\d{4,8}) maximum",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|model.{0,120}(not exist|not found)|(valid|unknown) model", re.I
)
_ABOUT_IMAGES = re.compile("image|vision|multimodal", re.IGNORECASE)
_ABOUT_REPLAY = re.compile(
    r"reasoning_content|reasoning_details|extra_content|encrypted.content|\brs_|\.reasoning|phase"
)
_LACKS_REASONING = re.compile(
    r"reasoning.content.{0,60}(passed back|is missing|is required)|missing.{0,20}reasoning.content", re.IGNORECASE
)
_LACKS_SIGNATURE = re.compile(r"missing.{0,20}thought.signature", re.IGNORECASE)
_ROLE_ORDER = re.compile(r"user.{0,40}(after|follow).{0,40}tool|last role|roles must alternate", re.IGNORECASE)
_CALL_ID = re.compile(r"call.id.{0,160}(length of 9|9 (char|alpha)|alphanumeric)", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|\w*(spend|usage)_limit_exceeded"
)
_FINAL = re.compile(r"invalid_request(_error)?|invalid_prompt|data_residency_mismatch|\w*(_policy|policy_violation)")
_OTHER_KEY = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_ADVICE = {
    400: "An operator will find why in the log. The model may not take tools.",
    401: "An operator should check its API key.",
    402: "An operator should check the account's credit.",
    403: "An operator should check its API key.",
    404: "An operator should check its URL and the model's name.",
    429: "It is over its rate limit or quota. Try again later.",
}


class PictureRefused(ModelError):
    """The Responses API looks at images only after its 200."""


def refusal(error: StatusError) -> ModelError:
    status = error.status
    if status not in (401, 403, 429) and (status == 413 or _overflows(error)):
        return _overflow(error.message)
    out_of_credit = _has_code(error.codes, _NO_CREDIT)
    advice = _ADVICE.get(402 if out_of_credit else status, "Try again later.")
    passing = (status in (408, 409, 429) or status >= 500) and not out_of_credit
    return ModelError(
        f"The model's server refused the request (HTTP {status}). {advice}",
        # A refusal of the key tends to quote it, whole or in part.
        detail="" if status in (401, 403) else error.message,
        passing={"true": True, "false": False}.get(error.headers.get("x-should-retry", ""), passing),
        wait=_retry_after(error.headers),
    )


def error_frame(frame: Any) -> ModelError:
    """For an error that comes after the 200."""
    if _OVERFLOW.search(said := str(frame)) and not re.search("rate.limit|per min|throttl", said, re.IGNORECASE):
        return _overflow(said)
    codes, refused = Complaint.of(frame).codes, "The model's server refused the request."
    if _has_code(codes, _NO_CREDIT):
        return ModelError(f"{refused} {_ADVICE[402]}", detail=said)
    about_picture = any("image" in code for code in codes)
    if about_picture or _has_code(codes, _FINAL):
        kind = PictureRefused if about_picture else ModelError
        return kind(f"{refused} An operator will find why in the log.", detail=said)
    return ModelError("The model's server reported an error. Try again in a moment.", detail=said, passing=True)


def lacks_model(error: StatusError) -> bool:
    return error.status == 404 or (error.status == 400 and bool(_NO_MODEL.search(error.message)))


def may_be_about_pictures(error: StatusError) -> bool:
    """Servers seldom say that a model can't see. They just refuse."""
    about = error.status in (400, 413, 415, 422) or _ABOUT_IMAGES.search(error.message)
    return bool(about) and not _overflows(error)


def mended(manner: Manner, error: StatusError, optional: Collection[str]) -> Manner | None:
    """Another way to ask, if the refusal hints at one. `optional` are the keys of the body that could be left out."""
    said = error.message
    if error.status not in (400, 422, 500) or _overflows(error):
        return None
    if _ROLE_ORDER.search(said) and not manner.bridges:
        return replace(manner, bridges=True)
    if _CALL_ID.search(said) and not manner.short_ids:
        return replace(manner, short_ids=True)
    if _LACKS_REASONING.search(said):
        return replace(manner, replays=True, needs_reasoning=True)
    if _LACKS_SIGNATURE.search(said):
        return replace(manner, replays=True, needs_signatures=True)
    for key in sorted(optional, key=len, reverse=True):
        if error.status != 500 and re.search(rf"(?<![\w.]){re.escape(key)}(?!\w)", said):
            if key in _OTHER_KEY:
                return replace(manner, max_tokens_key=_OTHER_KEY[key])
            if key != "max_output_tokens" and not (key == "reasoning" and _ABOUT_REPLAY.search(said)):
                return replace(manner, unwanted=manner.unwanted | {key})
    if "include" in optional and "ncrypted content is not supported" in said:
        return replace(manner, unwanted=manner.unwanted | {"include"})
    # Either way round, since one server can't do with its reasoning and another can't do without.
    return replace(manner, replays=not manner.replays) if _ABOUT_REPLAY.search(said) else None


def _has_code(codes: Collection[str], kind: re.Pattern[str]) -> bool:
    return any(map(kind.fullmatch, codes))


def _overflows(error: StatusError) -> bool:
    return any(map(_OVERFLOW.search, (error.message, *error.codes)))


def _overflow(said: str) -> Overflow:
    window = _WINDOW.search(said)
    return Overflow(int(window[1] or window[2]) if window else None, said)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
