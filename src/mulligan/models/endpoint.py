"""A model behind any OpenAI-compatible server."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import openai

from mulligan.core.errors import ContextFullError, ModelError, MulliganError
from mulligan.core.model import Completion, Request
from mulligan.core.record import storable
from mulligan.models.replies import read_completion
from mulligan.models.transport import Transport
from mulligan.models.truncation import TruncationWatch

# No status code or error type is shared between servers, so an overflow is known by its wording.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|maximum model length|(prompt|input) (is )?too long"
    r"|exceeds the maximum number of tokens|`inputs` tokens|max-model-len",
    re.IGNORECASE,
)
_COUNTS_THE_REPLY = re.compile(r"max_(new_)?tokens|(in|for) the completion|output tokens")
_QUOTED_CHARACTERS = 300
_SHORTEST_SECRET = 8
_DEFAULT_TIMEOUT = 600.0


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The SDK's own would add an organisation, a project and custom headers from the environment."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class EndpointModel:
    """Create, use and close it in one event loop.

    `extra_body` adds fields to every request, and a field set to None there is left out.
    """

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        api_key: str | None,
        timeout: float | None = None,
        max_retries: int = 4,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        timeout = timeout or _DEFAULT_TIMEOUT
        self._address = _printable_address(base_url)
        self._key = (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MulliganError("The API key holds a character that HTTP cannot send: check the variable that has it.")
        self._client = _Client(
            base_url=base_url,
            api_key=self._key or "unused",  # given None, the SDK would read a key from the environment
            admin_api_key="",
            timeout=openai.Timeout(timeout, connect=min(timeout, 10.0)),
            max_retries=max_retries,
            http_client=Transport(follow_redirects=False),
        )
        self._extra_body = dict(extra_body or {})
        self._masks = {self._key: "[key]"} if self._key else {}
        self._masks |= {text: "[extra]" for text in _strings(self._extra_body) if len(text) >= _SHORTEST_SECRET}
        self._limit_field = "max_tokens"
        self._has_answered = False
        self._truncation = TruncationWatch()

    async def complete(self, request: Request) -> Completion:
        messages = request.messages()
        body = {
            "model": self.name,
            "messages": [message.to_openai() for message in messages],
            "tools": [tool.to_openai() for tool in request.tools] or None,
            "temperature": request.sampling.temperature,
            "top_p": request.sampling.top_p,
            "seed": request.seed,
        }
        # The SDK's exceptions are never chained, since they can quote the key.
        try:
            text = await self._post_with_limit(body, request.sampling.max_tokens)
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except openai.APITimeoutError:
            raise ModelError(f"No reply from {self._address} in time: if it is just slow, raise --timeout.") from None
        except openai.APIError as error:
            raise ModelError(f"No reply from {self._address}: {self._quote(error.message)}") from None

        reply = _json_or_none(text)
        completion = read_completion(reply, request.tools)
        if completion is None:
            failure = ContextFullError if _OVERFLOW.search(text) else ModelError
            raise failure(f"{self._address} sent no chat completion: {self._quote(text)}")
        self._has_answered = True
        count = completion.usage.prompt_tokens
        is_ollama = reply.get("system_fingerprint") == "fp_ollama"
        if self._truncation.was_cut(messages, request.tools, count, is_ollama=is_ollama):
            raise ContextFullError(
                f"{self._address} cut the prompt to {count} tokens: raise its context length "
                "(for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        return completion

    async def aclose(self) -> None:
        await self._client.close()

    async def _post_with_limit(self, body: dict[str, Any], max_tokens: int) -> str:
        field = self._limit_field
        try:
            return await self._post({**body, field: max_tokens})
        except openai.BadRequestError as error:
            complaint = error.response.text
            if _OVERFLOW.search(complaint) and _COUNTS_THE_REPLY.search(complaint):
                return await self._post(body)  # the prompt alone may fit, and then the window is the tighter limit
            if field == "max_tokens" and "max_completion_tokens" in complaint:
                self._limit_field = "max_completion_tokens"
                return await self._post_with_limit(body, max_tokens)
            raise

    async def _post(self, body: dict[str, Any]) -> str:
        """Goes around the SDK's typed methods, which walk every message of every request."""
        fields = {key: value for key, value in {**body, **self._extra_body}.items() if value is not None}
        reply = await self._client.post(
            "/chat/completions",
            cast_to=bytes,
            content=storable(json.dumps(fields, ensure_ascii=False)).encode(),
            options={"headers": {} if self._key else {"Authorization": openai.omit}},
        )
        return reply.decode(errors="replace")

    def _refusal(self, error: openai.APIStatusError) -> Exception:
        status, text = error.status_code, error.response.text
        answered = f"{self._address} answered {status}"
        said = f"{answered} ({self._quote(text)})"
        if status in (401, 403):
            cause = "it refused the API key" if self._key else "it wants an API key"
            fix = "pass --base-url together with --api-key-env NAME, or put both in the model's table"
            return MulliganError(f"{answered}, so {cause}: {fix}.")
        if status == 402 or "insufficient_quota" in text:
            return MulliganError(f"{said}: add credit to the account, then run the same command again.")
        if status < 400:
            target = self._quote(error.response.headers.get("location", "another address"))
            return MulliganError(
                f"{answered}, a redirect to {target}: if you trust it, give its address as --base-url."
            )
        if status == 413 or (status != 429 and _OVERFLOW.search(text)):
            return ContextFullError(f"The history does not fit {self.name}: {said}.")
        if status == 404 and "model" in text.lower():
            return MulliganError(f"{said}: give --model a name that it serves, which {self.name!r} is not.")
        if status in (404, 405):
            return MulliganError(f"{said}: check the path of --base-url, which usually ends in /v1.")
        # Once the server has accepted these settings, a refusal concerns one episode and need not end the run.
        if status >= 500 or status in (408, 409, 429) or self._has_answered:
            return ModelError(f"{said}.")
        return MulliganError(f"{said}: check the model, its settings, and that the server has tool calling on.")

    def _quote(self, text: str) -> str:
        """A server's words on one short line, without the key, or an extra field that could be one."""
        match _json_or_none(text):
            case {"error": {"message": str(message)}} | {"error": str(message)} | {"message": str(message)}:
                text = message
        for secret, mask in self._masks.items():
            text = re.sub(r"\\?".join(map(re.escape, secret)), mask, text)  # JSON may escape a slash in it
        printable = "".join(char if char.isprintable() else " " for char in text[: 4 * _QUOTED_CHARACTERS])
        return " ".join(printable.split())[:_QUOTED_CHARACTERS]


def _printable_address(base_url: str) -> str:
    """The URL without a password or a query, either of which can be a secret."""
    try:
        url = urlsplit(base_url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and base_url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise MulliganError("--base-url is not an HTTP address: give one like http://localhost:8000/v1.")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
