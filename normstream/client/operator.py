"""The admin client: it answers approvals, halts, resumes and changes the policy."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import ValidationError

from normstream.client import lists as list_admin
from normstream.client.gate import BaseGate
from normstream.client.requester import Requester, blocking, run_sync
from normstream.engine.compiled_policy import CompiledPolicy, compile_logged
from normstream.evaluators.reasons import stored_findings
from normstream.judges.availability import NEED_EXTRAS
from normstream.schemas.decision import Finding, Verdict
from normstream.schemas.errors import NormstreamError, PolicyError
from normstream.schemas.policy import GrantScope, Policy, policy_hash
from normstream.schemas.records import (
    Approval,
    Ask,
    Control,
    Grant,
    Halt,
    Message,
    Preview,
    Probe,
    Resume,
    Revoke,
    SetExecutor,
    SetLists,
    SetPolicy,
    Vote,
    partition_of,
)
from normstream.schemas.replies import HaltHistory, ListStatus, Obstacles, Receipt, Status
from normstream.schemas.settings import parse_duration
from normstream.schemas.wire import describe
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.embedded.publications import GATE, PolicyFile
from normstream.streams.host import Host
from normstream.streams.identity.executors import executed_tools
from normstream.streams.policy_source import PolicySource, open_policy, refuse_budget_reset
from normstream.streams.signing import KEY_VARIABLE, KeyProblem, login
from normstream.streams.target import DEFAULT_PREFIX, Target

M = TypeVar("M", bound=Message)


class Refused(NormstreamError):
    """A vote or a change that had no effect."""


class Published(NamedTuple):
    number: int  # of the change
    by: str
    hash: str
    policy: dict[str, Any]


class Operator:
    """Works on a gate's log, a SQLite log or Kafka. On Kafka it needs `key` or NORMSTREAM_KEY.

    Every call blocks until it has taken effect.
    """

    def __init__(
        self,
        gate: BaseGate | Host | None = None,
        *,
        log: str | os.PathLike[str] | None = None,
        kafka: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        key: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(gate, str | os.PathLike):
            raise NormstreamError(f"name a log as Operator(log={os.fspath(gate)!r})")
        self._owns_host = gate is None
        if gate is None:
            self._host = Target(log, kafka, prefix).open_host(key)
        else:
            self._host = gate._host if isinstance(gate, BaseGate) else gate
        self._name = name

    def approvals(self) -> list[Approval]:
        """The open requests, oldest first."""
        return sorted(
            self._host.approvals(),
            key=lambda approval: (approval.asked, len(approval.id), approval.id),
        )

    def approve(
        self,
        approval: str,
        note: str = "",
        *,
        by: str | None = None,
        grant: GrantScope | None = None,
        lasts: str | timedelta | None = None,
    ) -> Verdict:
        """The held event's verdict afterwards: `pending` if it needs more answers.

        With `grant`, the answer also stands for later uses of the same "call" or "tool" in that
        conversation: for a time such as "1h" if `lasts` is given, or as long as the rule permits.
        """
        if lasts is not None and grant is None:
            raise Refused("say what to grant for that time: the same 'call' or the same 'tool'")
        try:
            seconds = None if lasts is None else parse_duration(lasts)
        except ValueError as error:
            raise Refused(str(error)) from None
        return self._vote(approval, True, note, by, grant=grant, lasts=seconds)

    def deny(self, approval: str, note: str = "", *, by: str | None = None) -> Verdict:
        """Refuses a request. One denial is final, so the held event is blocked."""
        return self._vote(approval, False, note, by)

    def grants(self, conversation: str | None = None) -> list[Grant]:
        """The grants in force, newest first: up to 500 from each partition."""
        statuses = self._host.statuses(Probe(conversation=conversation, grants=True))
        found = (grant for status in statuses for grant in status.grants or ())
        return sorted(found, key=attrgetter("made"), reverse=True)

    def revoke(self, grant: str, note: str = "", *, by: str | None = None) -> None:
        """Ends the grant with this id. Calls that it has allowed stay allowed."""
        if not isinstance(grant, str) or partition_of(grant) is None:
            raise Refused(f"{grant!r} is not the id of a grant")
        self._send_signed(_validated(Revoke, grant=grant, by=self._who(by), note=note))

    def halt(
        self,
        conversation: str | None = None,
        *,
        agent: str | None = None,
        tenant: str | None = None,
        note: str = "",
        by: str | None = None,
    ) -> None:
        """Blocks the events that match every name given, or all. `agent` is a glob of any case."""
        halt = _validated(Halt, conversation=conversation, agent=agent, tenant=tenant, note=note)
        self._host.control(halt, self._who(by))

    def resume(
        self,
        conversation: str | None = None,
        *,
        agent: str | None = None,
        tenant: str | None = None,
        note: str = "",
        by: str | None = None,
    ) -> None:
        """Lifts the halt with exactly this scope."""
        resume = _validated(
            Resume, conversation=conversation, agent=agent, tenant=tenant, note=note
        )
        self._host.control(resume, self._who(by))

    def status(self, conversation: str | None = None, *, budgets: bool = False) -> list[Status]:
        """Each partition's policy, halts and fullest budgets."""
        return self._host.statuses(
            Probe(conversation=conversation, budgets=budgets, details=budgets)
        )

    def halts(self, conversation: str | None = None, *, tenant: str | None = None) -> list[Halt]:
        """Up to 200 from each partition; or the named conversation's, with those that cover all.

        With `tenant`, leaves out those that don't apply to its conversation.
        """
        found = (
            halt
            for status in self.status(conversation)
            for halt in status.halts
            if tenant is None or _applies_to(tenant, halt, status)
        )
        return list(
            {
                (halt.conversation, halt.agent, halt.tenant): halt
                for halt in found
                if conversation is None or halt.conversation in (None, conversation)
            }.values()
        )

    def halt_histories(self, conversation: str | None = None) -> list[HaltHistory]:
        """The halts in force and the latest resumed ones, with who gave each order, and when."""
        return histories_in(self._host.statuses(Probe(conversation=conversation, details=True)))

    def obstacles(self, request: Approval) -> list[Finding]:
        """What would block a held event if it were approved now: halts, limits and rules."""
        event = request.event

        def ask(asks: list[Ask]) -> Obstacles:
            preview = Preview(approval=request.id, time=time.time(), tenant=event.tenant, asks=asks)
            (status,) = self._host.statuses(Probe(conversation=event.conversation, preview=preview))
            return status.obstacles or Obstacles()

        own = ask([])
        return own.findings + (stored_findings(ask(own.asks).findings, event) if own.asks else [])

    def policies(self) -> list[Published]:
        """Every policy that was published, oldest first."""
        return [
            Published(each.number, each.by, policy_hash(plain), plain)
            for each in self._host.controls()
            if isinstance(each.change, SetPolicy) and (plain := each.change.policy)
        ]

    def publish(self, policy: PolicySource, *, reset_budgets: bool = False) -> str:
        """Puts a policy in force, and returns its hash. A broken one raises PolicyError."""
        # The workers answer the questions, so this machine needs no models.
        file = PolicyFile(policy) if isinstance(policy, str | os.PathLike) else None
        published = self._publish(open_policy(policy, NEED_EXTRAS), reset_budgets, rollback=False)
        if file is not None and isinstance(self._host, EmbeddedHost):
            self._host.note_published(published, file)
        return published

    def rollback(self, to: str | None = None, *, reset_budgets: bool = False) -> str:
        """Goes back one policy further each time, or to the one whose hash starts with `to`."""
        wanted = to or _previous_policy(self._host.controls(), self.status()[0].policy)
        if wanted is None:
            raise Refused("there is no earlier policy")
        for earlier in reversed(self.policies()):
            if earlier.hash.startswith(wanted):
                return self._publish(compile_logged(earlier.policy), reset_budgets, rollback=True)
        raise Refused(f"no published policy has the hash {wanted}")

    def lists(self) -> dict[str, ListStatus | None]:
        """The named lists of the policy in force. None stands for one that was never loaded."""
        return list_admin.in_force(self._host, list_admin.declared(self._policy_in_force()))

    def replace_list(
        self,
        name: str,
        entries: str | os.PathLike[str] | Iterable[str | int],
        *,
        column: str | int | None = None,
        by: str | None = None,
    ) -> ListStatus:
        """Replaces a named list with a file's entries, or with these values, all at once."""
        policy = self._policy_in_force()
        return list_admin.replace(self._host, policy, name, entries, column, self._who(by))

    def executed_tools(self) -> dict[str, bool]:
        """The tools that only an executor runs, each with whether its callers must be verified."""
        return executed_tools(self._host.controls())

    def release_tools(self, *tools: str, by: str | None = None) -> None:
        """Lets callers run and report an executor's tools again, until an executor starts."""
        if unknown := sorted(set(tools) - self.executed_tools().keys()):
            raise Refused(f"no executor has registered the tool {unknown[0]!r}")
        self._host.control(SetExecutor(tools=list(tools), release=True), self._who(by))

    def close(self) -> None:
        if self._owns_host:
            self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _policy_in_force(self) -> Policy | None:
        hashes = {status.policy for status in self.status()}
        plain = next((p.policy for p in reversed(self.policies()) if p.hash in hashes), None)
        if plain is None and any(hashes):
            raise KeyProblem(f"this key did not sign the policy in force; check {KEY_VARIABLE}")
        return None if plain is None else Policy.model_validate(plain)

    def _who(self, by: str | None) -> str:
        return by or self._name or self._host.keyring().approver or login("Operator(name=...)")

    def _vote(
        self, approval: str, approve: bool, note: str, by: str | None, **terms: object
    ) -> Verdict:
        if not isinstance(approval, str):
            raise Refused(
                f"give the request's id, not {type(approval).__name__}: `request.id`, or the "
                "`approval` of a pending decision"
            )
        if partition_of(approval) is None:
            raise Refused(f"{approval!r} is not the id of a request for approval")
        vote = _validated(
            Vote, approval=approval, by=self._who(by), approve=approve, note=note, **terms
        )
        verdict = self._send_signed(vote).verdict
        assert verdict is not None  # a vote that counts is told what became of the event
        return verdict

    def _send_signed(self, record: Vote | Revoke) -> Receipt:
        receipt = run_sync(Requester(self._host).ask(self._host.keyring().sign(record), blocking))
        assert isinstance(receipt, Receipt)
        if receipt.refused:
            raise Refused(receipt.refused)
        return receipt

    def _publish(self, policy: CompiledPolicy, reset_budgets: bool, *, rollback: bool) -> str:
        # One partition's word is enough to go on, so that an outage can't hold back a new policy.
        first, published = self._host.first_status(), self.policies()
        hashes = {first.policy, *(each.hash for each in published if each.number > first.control)}
        is_in_force = hashes == {policy.hash} and all(s.policy in hashes for s in self.status())
        for earlier in () if reset_budgets or is_in_force else published:
            if earlier.hash in hashes:
                flag = "pass --reset-budgets (reset_budgets=True in Python)"
                refuse_budget_reset(compile_logged(earlier.policy), policy, flag)
        lists = [] if rollback else list_admin.send_changed(self._host, policy)
        if not is_in_force:
            change = SetPolicy(policy=policy.plain, rollback=rollback, lists=lists or None)
            self._host.control(change, self._who(None))
            if errors := {status.policy_error for status in self.status()} - {None}:
                raise PolicyError(f"the policy was refused, and the old one stays: {errors.pop()}")
        elif lists:
            self._host.control(SetLists(lists=lists), self._who(None))
        list_admin.require_loaded(self._host, [each.name for each in lists])
        return policy.hash


def histories_in(statuses: Iterable[Status]) -> list[HaltHistory]:
    """Each once: every partition takes an operator's halt, at a time of its own."""
    found: dict[object, HaltHistory] = {}
    for status in statuses:
        seen: Counter[object] = Counter()
        for each in status.histories or ():
            key = each.conversation, each.agent, each.tenant, each.resumed is None
            seen[key] += 1
            known = found.get((key, seen[key]))
            # Only a conversation's own partition knows that a rule halted it first.
            if known is None or len(each.orders) > len(known.orders):
                found[key, seen[key]] = each
    return list(found.values())


def _applies_to(tenant: str, halt: Halt, status: Status) -> bool:
    if halt.tenant is not None:
        return halt.tenant == tenant
    only = status.halted_tenants if halt.conversation and halt.agent is None else None
    return only is None or tenant in only


def _validated(kind: type[M], **fields: Any) -> M:
    try:
        return kind(**fields)
    except ValidationError as error:
        raise Refused(describe(error)) from None


def _previous_policy(controls: Iterable[Control], in_force: str) -> str | None:
    """The hash of the policy that `in_force` replaced, leaving out those that were rolled back."""
    stack = _undo_stack(controls)
    # The last one published is not in force if the workers refused it.
    earlier = stack[: stack.index(in_force) if in_force in stack else -1]
    return earlier[-1] if earlier else None


def _undo_stack(controls: Iterable[Control]) -> list[str]:
    """Hashes, oldest first. A publish pushes one, and a rollback restores an earlier stack."""
    stack: list[str] = []
    when_published: dict[str, list[str]] = {}
    for control in controls:
        if not isinstance(change := control.change, SetPolicy):
            continue
        name, is_rollback = policy_hash(change.policy), change.rollback
        if is_rollback is None:
            # Releases up to 0.2.0 did not say. An operator who repeated a policy was going back.
            is_rollback = control.by != GATE
        if is_rollback and name in stack:
            stack = stack[: stack.index(name) + 1]
        elif is_rollback and name in when_published:
            stack = when_published[name]
        else:
            stack = when_published[name] = [*(other for other in stack if other != name), name]
    return stack
