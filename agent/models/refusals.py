"""What a server's refusal means: for the person, for a retry, and for how to ask next time."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from agent.models import rate_limits
from agent.models.complaints import Complaint, StatusError
from agent.models.contract import Fault, ModelError, Overflow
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
    r"|exceeded_current_quota_error|budget_exceeded"
)
_SAYS_NO_CREDIT = re.compile(r"insufficient (balance|credit)|budget has been exceeded|\blimit: 0\b", re.IGNORECASE)
_FINAL = re.compile(
    r"invalid_request(_error)?|invalid_prompt|data_residency_mismatch|\w*(_policy|policy_violation)|content_filter"
    r"|(authentication|permission|not_found)_error|invalid_api_key|model_not_found"
)
_NEVER_WORKS = re.compile(
    r"jinja|chat.template|(does not|doesn't) support|is not supported|unsupported (param|content)"
    r"|(parse|compile) grammar|schema conversion|requires more system memory|(BadRequest|Authentication)Error",
    re.IGNORECASE,
)
"""What local servers and proxies report with a 500, although the request or the set-up is at fault."""
_BAD_OUTPUT = re.compile(
    r"(error parsing|failed to parse) (tool|input|message)|tool_use_failed|malformed.function.call|invalid diff",
    re.IGNORECASE,
)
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


def refusal(error: StatusError, request_tokens: int) -> ModelError:
    status = error.status
    if status in (413, 429) and (limit := rate_limits.exceeded_by_one_request(error.message, request_tokens)):
        return Overflow(limit, error.message)
    if status not in (401, 403, 429, 503, 504) and (status == 413 or _overflows(error)):
        return _overflow(error.message)
    advice = _ADVICE.get(402 if _lacks_credit(error.codes, error.message) else status, "Try again later.")
    fault = _fault_of(status, error.codes, error.message)
    if status >= 500 and not fault:
        advice = "An operator will find why in the log."
    return ModelError(
        f"The model's server refused the request (HTTP {status}). {advice}",
        # A refusal of the key tends to quote it, whole or in part.
        detail="" if status in (401, 403) else error.message,
        fault={"true": fault or Fault.DOWN, "false": None}.get(error.headers.get("x-should-retry", ""), fault),
        wait=rate_limits.wait_asked_for(error.headers, error.message),
    )


def error_frame(frame: Any, request_tokens: int) -> ModelError:
    """For an error that comes after the 200."""
    said, codes = str(frame), Complaint.of(frame).codes
    status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 500)
    if status == 429 or re.search("rate.limit|per min|throttl", said, re.IGNORECASE):
        status = 429
        if limit := rate_limits.exceeded_by_one_request(said, request_tokens):
            return Overflow(limit, said)
    elif _OVERFLOW.search(said):
        return _overflow(said)
    refused = "The model's server refused the request."
    if status == 402 or _lacks_credit(codes, said):
        return ModelError(f"{refused} {_ADVICE[402]}", detail=said)
    if any("image" in code for code in codes):
        return PictureRefused(f"{refused} An operator will find why in the log.", detail=said)
    if not (fault := _fault_of(status, codes, said)):
        return ModelError(f"{refused} An operator will find why in the log.", detail=said)
    message = "The model's server reported an error. Try again in a moment."
    return ModelError(message, detail=said, fault=fault, wait=rate_limits.wait_asked_for({}, said))


def _fault_of(status: int, codes: Collection[str], said: str) -> Fault | None:
    """None for an error that a retry will not fix."""
    if _lacks_credit(codes, said):
        return None
    if status == 429:
        return Fault.RATE_LIMITED
    if status in (400, 500) and any(map(_BAD_OUTPUT.search, (said, *codes))):
        return Fault.BAD_OUTPUT
    if status in (501, 505) or (status == 500 and (_has_code(codes, _FINAL) or _NEVER_WORKS.search(said))):
        return None
    return Fault.DOWN if status in (408, 409, 425) or status >= 500 else None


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


def _lacks_credit(codes: Collection[str], said: str) -> bool:
    return _has_code(codes, _NO_CREDIT) or bool(_SAYS_NO_CREDIT.search(said))


def _has_code(codes: Collection[str], kind: re.Pattern[str]) -> bool:
    return any(map(kind.fullmatch, codes))


def _overflows(error: StatusError) -> bool:
    return any(map(_OVERFLOW.search, (error.message, *error.codes)))


def _overflow(said: str) -> Overflow:
    window = _WINDOW.search(said)
    return Overflow(int(window[1] or window[2]) if window else None, said)
