"""Turns a server's error into a `ModelError`, which says what to tell the person and whether a retry may help."""

import re
from collections.abc import Collection
from typing import Any

from agent.llm.base import ContextOverflowError, ModelError, TemporaryFault
from agent.llm.errors import rate_limits
from agent.llm.errors.server_errors import HttpStatusError, ProviderErrorBody

_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count|max_model_len|maximum (model|prompt) length|request_too_large",
    re.IGNORECASE,
)
_WINDOW_SIZE = re.compile(
    r"(?:n_ctx\W+|(?:context|model|prompt) (?:length|size|window)(?: is| of)?(?: only)? \(?|allowed \()(\d{4,8})"
    r"|(\d{4,8}) maximum",
    re.IGNORECASE,
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|model.{0,120}(not exist|not found)|(valid|unknown) model", re.IGNORECASE
)
_ABOUT_IMAGES = re.compile("image|vision|multimodal", re.IGNORECASE)
_ABOUT_RATE_LIMIT = re.compile("rate.limit|per min|throttl", re.IGNORECASE)
_NO_CREDIT_CODE = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|\w*(spend|usage)_limit_exceeded"
    r"|exceeded_current_quota_error|budget_exceeded"
)
_NO_CREDIT_MESSAGE = re.compile(r"insufficient (balance|credit)|budget has been exceeded|\blimit: 0\b", re.IGNORECASE)
_PERMANENT_CODE = re.compile(
    r"invalid_request(_error)?|invalid_prompt|data_residency_mismatch|\w*(_policy|policy_violation)|content_filter"
    r"|(authentication|permission|not_found)_error|invalid_api_key|model_not_found"
)
_PERMANENT_MESSAGE = re.compile(
    r"jinja|chat.template|(does not|doesn't) support|is not supported|unsupported (param|content)"
    r"|(parse|compile) grammar|schema conversion|requires more system memory|(BadRequest|Authentication)Error",
    re.IGNORECASE,
)
"""Errors that local servers and proxies report with status 500, although the request or the set-up is at fault."""
_BAD_OUTPUT = re.compile(
    r"(error parsing|failed to parse) (tool|input|message)|tool_use_failed|malformed.function.call|invalid diff",
    re.IGNORECASE,
)
_ADVICE_BY_STATUS = {
    400: "An operator will find why in the log. The model may not take tools.",
    401: "An operator should check its API key.",
    402: "An operator should check the account's credit.",
    403: "An operator should check its API key.",
    404: "An operator should check its URL and the model's name.",
    429: "It is over its rate limit or quota. Try again later.",
}
_SEE_THE_LOG = "An operator will find why in the log."


class PictureRefusedError(ModelError):
    """The server refused an image in mid-stream. The Responses API checks images only after it has sent status 200."""


def classify_status_error(error: HttpStatusError, request_tokens: int) -> ModelError:
    """Return the `ModelError` for a response with an error status."""
    status = error.status
    if status in (413, 429):
        limit = rate_limits.limit_exceeded_by_one_request(error.message, request_tokens)
        if limit:
            return ContextOverflowError(limit, error.message)
    if status not in (401, 403, 429, 503, 504) and (status == 413 or is_overflow(error)):
        return _overflow_error(error.message)

    fault = _temporary_fault(status, error.codes, error.message)
    if status >= 500 and not fault:
        advice = _SEE_THE_LOG
    elif _is_out_of_credit(error.codes, error.message):
        advice = _ADVICE_BY_STATUS[402]
    else:
        advice = _ADVICE_BY_STATUS.get(status, "Try again later.")
    match error.headers.get("x-should-retry"):
        case "true":
            fault = fault or TemporaryFault.DOWN
        case "false":
            fault = None
    return ModelError(
        f"The model's server refused the request (HTTP {status}). {advice}",
        # An error about the key tends to quote the key, whole or in part.
        detail="" if status in (401, 403) else error.message,
        fault=fault,
        wait=rate_limits.requested_wait(error.headers, error.message),
    )


def classify_error_frame(frame: Any, request_tokens: int) -> ModelError:
    """Return the `ModelError` for an error that the server reports in the stream, after status 200."""
    detail = str(frame)
    codes = ProviderErrorBody.from_json(frame).codes
    status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 500)
    if status == 429 or _ABOUT_RATE_LIMIT.search(detail):
        status = 429
        if limit := rate_limits.limit_exceeded_by_one_request(detail, request_tokens):
            return ContextOverflowError(limit, detail)
    elif _OVERFLOW.search(detail):
        return _overflow_error(detail)

    refused = "The model's server refused the request."
    if status == 402 or _is_out_of_credit(codes, detail):
        return ModelError(f"{refused} {_ADVICE_BY_STATUS[402]}", detail=detail)
    if any("image" in code for code in codes):
        return PictureRefusedError(f"{refused} {_SEE_THE_LOG}", detail=detail)
    fault = _temporary_fault(status, codes, detail)
    if not fault:
        return ModelError(f"{refused} {_SEE_THE_LOG}", detail=detail)
    message = "The model's server reported an error. Try again in a moment."
    return ModelError(message, detail=detail, fault=fault, wait=rate_limits.requested_wait({}, detail))


def is_overflow(error: HttpStatusError) -> bool:
    """Whether the error says that the request is larger than the model's context window."""
    return any(map(_OVERFLOW.search, (error.message, *error.codes)))


def is_unknown_model(error: HttpStatusError) -> bool:
    """Whether the error may mean that the server has no model of this name."""
    return error.status == 404 or (error.status == 400 and bool(_UNKNOWN_MODEL.search(error.message)))


def may_be_about_pictures(error: HttpStatusError) -> bool:
    """Whether the request might succeed without its images. Servers seldom say that a model can't see."""
    plausible = error.status in (400, 413, 415, 422) or _ABOUT_IMAGES.search(error.message)
    return bool(plausible) and not is_overflow(error)


def _temporary_fault(status: int, codes: Collection[str], message: str) -> TemporaryFault | None:
    """Return the kind of fault, or None for an error that a retry will not fix."""
    if _is_out_of_credit(codes, message):
        return None
    if status == 429:
        return TemporaryFault.RATE_LIMITED
    if status in (400, 500) and any(map(_BAD_OUTPUT.search, (message, *codes))):
        return TemporaryFault.BAD_OUTPUT
    if status in (501, 505):
        return None
    if status == 500 and (_has_code(codes, _PERMANENT_CODE) or _PERMANENT_MESSAGE.search(message)):
        return None
    return TemporaryFault.DOWN if status in (408, 409, 425) or status >= 500 else None


def _is_out_of_credit(codes: Collection[str], message: str) -> bool:
    return _has_code(codes, _NO_CREDIT_CODE) or bool(_NO_CREDIT_MESSAGE.search(message))


def _has_code(codes: Collection[str], pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, codes))


def _overflow_error(message: str) -> ContextOverflowError:
    size = _WINDOW_SIZE.search(message)
    return ContextOverflowError(int(size[1] or size[2]) if size else None, message)
