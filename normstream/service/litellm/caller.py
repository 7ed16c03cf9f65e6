"""Attribution: the agent, tenant and conversation of a call through the gateway."""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from normstream.importers.authorship import RUNTIME
from normstream.schemas.event import USER
from normstream.schemas.json_values import digest_of
from normstream.service.litellm.payloads import GuardrailKey, GuardrailRequest, Refused
from normstream.streams.identity.holder import Holder

_MASTER_KEY = "litellm_proxy_master_key"
_SESSION_HEADER = "x-litellm-session-id"
_HIDDEN = "[present]"  # LiteLLM's stand-in for the value of a header that it does not pass on
_LONGEST_SESSION = 200


@dataclass(frozen=True)
class Caller:
    """The key decides `agent` and `tenant`. The client chooses only among that key's chats."""

    agent: str
    tenant: str | None
    context: dict[str, Any]
    session: str | None

    @classmethod
    def of(cls, body: GuardrailRequest, holder: Holder) -> Self:
        key, permissions = body.request_data, holder.permissions
        team = key.user_api_key_team_id if permissions.any_tenant else None
        known = {"key_owner": key.user_api_key_user_id, "end_user": key.user_api_key_end_user_id}
        context = {name: value for name, value in known.items() if value}
        session = _session_in(body.request_headers or {})
        return cls(_agent_of(key), team or permissions.tenant, context, session)

    def conversation(self, opening: str) -> str:
        """With no session, a chat is known by its end user and by how it opens."""
        name = self.session
        if name is None:
            name = f"~{digest_of([self.context.get('end_user'), opening])}"
        elif len(name) > _LONGEST_SESSION or not name.isprintable() or name.startswith("~"):
            name = f"~{digest_of(name)}"
        return self.prefix + name

    @property
    def prefix(self) -> str:
        """Quoted, so that no session makes one key's conversation pass for another's."""
        return quote(self.agent, safe="") + "/"


def _agent_of(key: GuardrailKey) -> str:
    alias, hashed = key.user_api_key_alias, key.user_api_key_hash or "none"
    if alias in (USER, RUNTIME):
        raise Refused(f"a key's alias names its agent, and no agent may be called {alias!r}")
    return alias or f"key-{'master' if hashed == _MASTER_KEY else hashed[-12:]}"


def _session_in(headers: dict[str, str]) -> str | None:
    given = {name.lower(): value for name, value in headers.items() if value not in ("", _HIDDEN)}
    others = (given[name] for name in sorted(given) if name.endswith(("session-id", "session_id")))
    return given.get(_SESSION_HEADER) or next(others, None)
