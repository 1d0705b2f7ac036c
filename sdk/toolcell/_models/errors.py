"""Turns an exception from a vendor's library into a `ModelError` that says what to do."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._agents.types.errors import ModelError


class IncompleteReply(Exception):
    """The reply is incomplete, so none of it is used."""


@dataclass(frozen=True, kw_only=True)
class ModelDetails:
    """The model that failed, and the names of its settings, for the error message."""

    name: str
    url: str
    key: str = field(repr=False)
    key_setting: str
    without_strict: str


def model_error(error: Exception, library: Any, details: ModelDetails) -> ModelError:
    subject = f'the model "{details.name}" at {re.sub(r"//[^/]*@", "//", details.url).rstrip("/")}'
    body = getattr(error, "body", None)
    said = message_in(body) or str(error)
    said = said.replace(details.key, "[key]") if len(details.key) > 8 else said
    said = said[:500].strip().rstrip(".")
    status = getattr(error, "status_code", None)
    if isinstance(error, library.APIStatusError) and status and status >= 400:
        headers = error.response.headers
        unpaid = "insufficient_quota" in str(body)  # It is a 429, but waiting does not help.
        retryable = not unpaid and _is_retryable(status, headers)
        advice = "Check the account's credit." if unpaid else _advice(status, said, details)
        advice = advice or ("Try again later." if retryable else "")
        return ModelError(
            f"{subject} answered {status}: {said}. {advice}".strip(),
            status=status,
            retryable=retryable,
            retry_after=_retry_after(headers),
        )
    connected = type(error.__cause__).__name__ != "ConnectTimeout"
    if isinstance(error, library.APITimeoutError) and connected:
        return ModelError(f"{subject} did not answer in time. Raise its timeout.", retryable=True)
    if isinstance(error, library.APIConnectionError):
        return ModelError(
            f"the connection to {subject} failed: {str(error.__cause__ or '') or said}. "
            "Check the URL, and that the server is running.",
            retryable=True,
        )
    # Older libraries let the errors of their HTTP client through from a stream.
    broken = type(error).__module__.startswith(("httpx", "httpcore"))
    if broken or isinstance(error, IncompleteReply | library.APIError):
        return ModelError(f"the reply of {subject} broke off: {said}. Try again.", retryable=True)
    return ModelError(
        f"the reply of {subject} cannot be read ({type(error).__name__}: {said}). Check the URL."
    )


def message_in(body: Any) -> str:
    if not isinstance(body, dict):
        return body if isinstance(body, str) else ""
    said = message_in(body.get("error") or body.get("message"))
    # OpenRouter says only "Provider returned error", and has the provider's own words here.
    raw = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
    return f"{said}: {raw}" if said and raw else said


def _advice(status: int, said: str, details: ModelDetails) -> str:
    if status in (401, 403):
        where = details.key_setting
        return f"Check {where}." if details.key else f"No key was sent: set {where}."
    if status == 404:
        return "Check the model's name, and the base URL."
    if status == 400 and "/v1/responses" in said:
        return 'Give the OpenAIModel api="responses".'
    if status == 400 and re.search("strict|response_format|output_config|grammar", said):
        return f"Try {details.without_strict}."
    if status == 400 and re.search("prompt is too long|context (length|window)", said):
        return "Add the Condense interceptor, and set the agent's context_window to the model's."
    return ""


def _is_retryable(status: int, headers: Mapping[str, str]) -> bool:
    usually = status in (408, 409, 429) or status >= 500
    return {"true": True, "false": False}.get(headers.get("x-should-retry", ""), usually)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, per_second in {"retry-after-ms": 1000, "retry-after": 1}.items():
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
    except ValueError:
        return None
    return max(0.0, date.timestamp() - time.time())
