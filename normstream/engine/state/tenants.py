"""Tenant isolation: the key under which a tenant's conversation keeps its state."""

from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Tenancy

ANYONE = "\x00"  # in `Tenancy.legacy`, if the log no longer says who used the conversation
_OF_TENANT = "\x1e"  # no name contains it


def qualified(name: str | None, tenant: str | None) -> str:
    return f"{name or ''}{_OF_TENANT}{tenant}" if tenant else name or ""


def unqualified(name: str) -> tuple[str, str | None]:
    plain, _, tenant = name.partition(_OF_TENANT)
    return plain, tenant or None


def conversation_key(
    state: State,
    replay: str | None,
    conversation: str,
    tenant: str | None,
    about: str | None = None,
) -> str:
    """`about` is the id that a claim, cancel, watch or result refers to.

    Such a record may leave its tenant out, as long as only one tenant has that conversation.
    """
    plain = f"{replay or ''}{SEP}{conversation}"
    tenancies = state.tenancies
    tenancy = tenancies.get(plain) if tenancies.values or tenancies.table else None
    if tenancy is None:
        return qualified(plain, tenant) if tenant and state.version > 1 else plain
    key = _key(plain, tenancy, tenant)
    if tenant is None and about is not None and len(tenancy.tenants) == 1:
        theirs = _key(plain, tenancy, tenancy.tenants[0])
        if not state.ids.get(f"{key}{SEP}{about}") and state.ids.get(f"{theirs}{SEP}{about}"):
            return theirs
    return key


def note_use(state: State, replay: str | None, conversation: str, tenant: str | None) -> None:
    plain = f"{replay or ''}{SEP}{conversation}"
    tenancy = state.tenancies.get(plain)
    if state.version > 1 and (tenant or tenancy):
        tenancy = tenancy or Tenancy(0.0, [])
        if tenant and tenant not in tenancy.tenants and len(tenancy.tenants) < 2:
            tenancy.tenants.append(tenant)
        state.tenancies.put(plain, tenancy, state.now)


def _key(plain: str, tenancy: Tenancy, tenant: str | None) -> str:
    if tenancy.legacy is None:
        return qualified(plain, tenant)
    if (tenant or "") in tenancy.legacy or ANYONE in tenancy.legacy:
        return plain
    return f"{plain}{_OF_TENANT}{tenant or ''}"
