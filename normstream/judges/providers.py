"""LLM provider adapters: one request through the provider's official SDK."""

import os
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from normstream.judges.availability import install_advice
from normstream.judges.errors import NoAnswer
from normstream.judges.prompt import SCHEMA, Prompt
from normstream.schemas.judges import JudgeSettings

REFUSED = "the judge refused to answer"
CUT_OFF = "the judge's reply was cut off; raise judge.max_tokens"
_ADVICE = {
    401: "check its API key",
    402: "check its account's credit",
    403: "check its API key",
    404: "check judge.model and judge.base_url",
    413: "lower judge.max_input",
    429: "it is rate-limited or out of quota, so try later or lower judge.concurrency",
}
_RETRYABLE = (408, 409, 429)
_GATEWAY_TIMEOUT = 504  # the model behind it may have done the work
_CONNECT_SECONDS = 5.0


class Failed(NoAnswer):
    """A failed request. `wait` is the delay before a retry, or None if a retry can't help."""

    def __init__(self, cause: str, *, free: bool, wait: float | None) -> None:
        super().__init__(cause)
        self.free = free  # no model worked on it, so it cost nothing
        self.wait = wait


class Reply(NamedTuple):
    text: str
    fault: str | None  # why the text is no complete answer
    tokens: tuple[int, int] | None  # in and out, if the provider says


class Provider:
    """Base of the adapters. The constructor imports the SDK, so call it off the event loop."""

    package: ClassVar[str]
    client_class: ClassVar[str]
    method: ClassVar[str]

    def __init__(self, settings: JudgeSettings) -> None:
        try:
            self._sdk = import_module(self.package)
        except ImportError:
            raise NoAnswer(install_advice(self.package)) from None
        variable = settings.api_key_env or f"{self.package.upper()}_API_KEY"
        key = os.environ.get(variable, "").strip()
        # A self-hosted server may need no key, but the SDKs require one.
        if not key and (settings.api_key_env or not settings.base_url):
            raise NoAnswer(f"the judge has no API key; set {variable}")
        # The SDKs' own retries would go uncharged, and may sleep past the question's deadline.
        self._client = getattr(self._sdk, self.client_class)(
            api_key=key or "none", base_url=settings.base_url, max_retries=0
        )
        self._create = attrgetter(self.method)(self._client)  # the first use imports more

    async def ask(self, settings: JudgeSettings, prompt: Prompt) -> Reply:
        timeout = self._sdk.Timeout(settings.timeout + 1, connect=_CONNECT_SECONDS)
        # The error's text is left out, because servers quote keys and requests in it.
        try:
            return await self._ask(settings, prompt, timeout)
        except self._sdk.APIStatusError as error:
            status = error.status_code
            advice = _ADVICE.get(status, "try later" if status >= 500 else "check its settings")
            raise Failed(
                f"the judge answered HTTP {status}; {advice}",
                free=status != _GATEWAY_TIMEOUT,
                wait=_wait_after(status, error.response.headers),
            ) from None
        except self._sdk.APIConnectionError as error:
            unsent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")
            cause = f"cannot reach the judge at {self._client.base_url.host}"
            raise Failed(cause, free=unsent, wait=0.0) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            # The SDKs pass on whatever a server sent, without checking its shape.
            raise NoAnswer(f"the judge's reply does not follow the {self.package} API") from None

    async def close(self) -> None:
        await self._client.close()

    async def _ask(self, settings: JudgeSettings, prompt: Prompt, timeout: Any) -> Reply:
        raise NotImplementedError


class Anthropic(Provider):
    package = "anthropic"
    client_class = "AsyncAnthropic"
    method = "messages.create"

    async def _ask(self, settings: JudgeSettings, prompt: Prompt, timeout: Any) -> Reply:
        message = await self._create(
            model=settings.model,
            max_tokens=settings.max_tokens,
            system=prompt.system,
            messages=[{"role": "user", "content": prompt.user}],
            output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
            timeout=timeout,
        )
        # A gateway may cache the prompt, and those tokens are not among the input tokens.
        sent = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return Reply(
            "".join(block.text for block in message.content if block.type == "text"),
            _fault(message.stop_reason, "end_turn", refused="refusal", cut_off="max_tokens"),
            _tokens(message.usage, sent, "output_tokens"),
        )


class OpenAI(Provider):
    """Uses Chat Completions, the API that compatible servers offer."""

    package = "openai"
    client_class = "AsyncOpenAI"
    method = "chat.completions.create"

    async def _ask(self, settings: JudgeSettings, prompt: Prompt, timeout: Any) -> Reply:
        completion = await self._create(
            model=settings.model,
            max_completion_tokens=settings.max_tokens,
            messages=[
                {"role": "system", "content": prompt.system},
                {"role": "user", "content": prompt.user},
            ],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA},
            },
            timeout=timeout,
        )
        choice = completion.choices[0]
        fault = _fault(choice.finish_reason, "stop", refused="content_filter", cut_off="length")
        return Reply(
            choice.message.content or "",
            REFUSED if choice.message.refusal else fault,
            _tokens(completion.usage, ("prompt_tokens",), "completion_tokens"),
        )


PROVIDERS: dict[str, type[Provider]] = {"anthropic": Anthropic, "openai": OpenAI}


def _fault(stop: object, finished: str, *, refused: str, cut_off: str) -> str | None:
    faults: dict[object, str | None] = {finished: None, refused: REFUSED, cut_off: CUT_OFF}
    return faults.get(stop, f"the judge stopped early ({str(stop)[:40]})")


def _tokens(usage: Any, sent: tuple[str, ...], received: str) -> tuple[int, int] | None:
    counts = sum(getattr(usage, name, 0) or 0 for name in sent), getattr(usage, received, 0)
    return counts if all(type(count) is int and count > 0 for count in counts) else None


def _wait_after(status: int, headers: Any) -> float | None:
    if (status < 500 and status not in _RETRYABLE) or headers.get("x-should-retry") == "false":
        return None
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    return 0.0
