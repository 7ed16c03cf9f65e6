"""Topic administration: a deployment's topic names and settings, creation and verification."""

import asyncio
import re
from dataclasses import dataclass, replace
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.streams.kafka.transport.admin import Admin

MAX_VALUE_BYTES = 4_000_000  # of any record that normstream writes
_MIN_MAX_BYTES = 4 << 20
_HOUR = 3_600_000
_APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}
_COMPACTED = {"cleanup.policy": "compact"}
_WEEK = {"cleanup.policy": "delete", "retention.ms": 7 * 24 * _HOUR, "retention.bytes": -1}
_SETTINGS: dict[str, dict[str, Any]] = {
    "events": {**_APPEND_TIME, **_WEEK},
    "decisions": {**_APPEND_TIME, **_WEEK},
    "rejections": {**_APPEND_TIME, **_WEEK},
    "replies": {"cleanup.policy": "delete", "retention.ms": _HOUR},
    "control": {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1},
    "approvals": _COMPACTED,
    "checkpoints": _COMPACTED,
}
# Managed services refuse these, so no topic depends on them. A new owner reads the whole of a
# compacted topic, and they keep the part that can't be compacted yet small.
_COMPACT_SOON = {
    "segment.bytes": 32 << 20,
    "segment.ms": _HOUR,
    "min.cleanable.dirty.ratio": 0.2,
    "delete.retention.ms": _HOUR,
}
_TUNING: dict[str, dict[str, Any]] = {
    "replies": {"segment.ms": _HOUR},
    "approvals": _COMPACT_SOON,
    "checkpoints": _COMPACT_SOON,
}
_MIN_ISR = "min.insync.replicas"
_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_SINGLE_PARTITION = ("control", "approvals")
# A worker refuses a topic on which one of these differs.
_REQUIRED = {
    "events": ("message.timestamp.type", "cleanup.policy"),
    "decisions": ("cleanup.policy",),
    "control": ("cleanup.policy", "retention.ms", "retention.bytes"),
    "approvals": ("cleanup.policy",),
    "checkpoints": ("cleanup.policy",),
}


@dataclass(frozen=True)
class Planned:
    name: str
    role: str
    partitions: int
    replicas: int
    settings: dict[str, str]
    advice: dict[str, str]  # further settings, for a cluster that takes them


class Topics:
    def __init__(self, prefix: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", prefix):
            raise NormstreamError(
                f"{prefix!r} can't start a topic's name; use up to 200 letters, digits, dots, "
                "dashes and underscores"
            )
        self.prefix = prefix
        self.events, self.decisions = self.name("events"), self.name("decisions")
        self.rejections, self.replies = self.name("rejections"), self.name("replies")
        self.control, self.approvals = self.name("control"), self.name("approvals")
        self.checkpoints = self.name("checkpoints")
        self.tokens = self.name("tokens")  # only the decision service needs it
        # Consumer groups: one assigns the partitions, and the other records committed offsets.
        self.workers, self.progress = self.name("workers"), self.name("progress")

    def name(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def plan(self, partitions: int, replicas: int) -> list[Planned]:
        size = {"max.message.bytes": 2 * _MIN_MAX_BYTES}
        in_sync = {_MIN_ISR: replicas // 2 + 1 if replicas > 2 else 1}
        return [
            Planned(
                self.name(role),
                role,
                1 if role in _SINGLE_PARTITION else partitions,
                replicas,
                {key: str(value) for key, value in (settings | size).items()},
                {key: str(value) for key, value in (in_sync | _TUNING.get(role, {})).items()},
            )
            for role, settings in _SETTINGS.items()
        ]

    async def counts(self, admin: Admin, *names: str) -> dict[str, int]:
        """The partition count of each named topic that exists. With no names, of all of ours."""
        found = await admin.describe(names or list(map(self.name, _SETTINGS)))
        return {name: topic.partitions for name, topic in found.items()}

    async def require(self, admin: Admin, *needed: str) -> dict[str, int]:
        counts = await self.counts(admin, *needed)
        if missing := [name for name in needed if name not in counts]:
            raise Unavailable(
                f"no worker has run with the prefix {self.prefix!r}: the topic {missing[0]} does "
                "not exist, or this client may not use it; start `normstream worker`"
            )
        return counts

    async def create(self, admin: Admin, partitions: int, replicas: int | None) -> None:
        """Creates the missing topics. Several workers may do so at once."""
        counts = await self.counts(admin)
        replicas = replicas or await safe_replicas(admin)
        # The events topic comes first, because its partition count settles the others'.
        for batch in (slice(1), slice(1, None)):
            plan = self.plan(counts.get(self.events, partitions), replicas)[batch]
            if missing := [each for each in plan if each.name not in counts]:
                await asyncio.gather(*(_create(admin, each) for each in missing))
                counts = await self._until_known(admin, {each.name for each in plan})

    def plan_tokens(self, replicas: int) -> Planned:
        control = next(each for each in self.plan(1, replicas) if each.role == "control")
        return replace(control, name=self.tokens, role="tokens")

    async def create_tokens(self, admin: Admin) -> None:
        """Creates the tokens topic if it is missing, and refuses one that could forget."""
        plan = self.plan_tokens(await safe_replicas(admin))
        if not await self.counts(admin, self.tokens):
            await _create(admin, plan)
            await self._until_known(admin, {self.tokens})
        has = (await admin.settings([self.tokens]))[self.tokens]
        for key in _REQUIRED["control"]:
            if has[key] != plan.settings[key]:
                needs = plan.settings[key]
                raise NormstreamError(f"{self.tokens} has {key}={has[key]}, and needs {needs}")

    async def _until_known(self, admin: Admin, names: set[str]) -> dict[str, int]:
        """Each broker learns of a new topic in its own time, so ask until many answers agree."""
        agreeing, enough = 0, 3 * await admin.broker_count()
        async with asyncio.timeout(30):
            while agreeing < enough:
                await asyncio.sleep(0.02)
                counts = await self.counts(admin, *names.union(map(self.name, _SETTINGS)))
                agreeing = agreeing + 1 if names <= counts.keys() else 0
        return counts

    async def verify(self, admin: Admin) -> tuple[list[str], list[str]]:
        """Returns the faults, which stop a worker, and the risks, which are only warnings."""
        found = await admin.describe(list(map(self.name, _SETTINGS)))
        settings = await admin.settings(found)
        partitions = found[self.events].partitions if self.events in found else 0
        plan = self.plan(partitions, await safe_replicas(admin))
        faults, risks = [], []
        for each in plan:
            if each.name not in found:
                faults.append(f"{each.name} does not exist")
                continue
            has, count = settings[each.name], found[each.name].partitions
            if count != each.partitions and each.role != "replies" and each.partitions:
                faults.append(f"{each.name} has {count} partitions, and needs {each.partitions}")
            faults += (
                f"{each.name} has {key}={has[key]}, and needs {each.settings[key]}"
                for key in _REQUIRED.get(each.role, ())
                if has[key] != each.settings[key]
            )
            if int(limit := has["max.message.bytes"]) < _MIN_MAX_BYTES:
                faults.append(
                    f"{each.name} has max.message.bytes={limit}, and needs {_MIN_MAX_BYTES} or more"
                )
            if has.get("unclean.leader.election.enable") == "true":
                faults.append(f"{each.name} has unclean.leader.election.enable=true; set it false")
            replicas = found[each.name].replicas
            if replicas < each.replicas:
                risks.append(f"{each.name} has {replicas} replicas; give it {each.replicas}")
            elif replicas > 2 and int(has.get(_MIN_ISR) or 2) < 2:
                risks.append(f"{each.name} has min.insync.replicas=1; give it 2")
        return faults, risks


async def safe_replicas(admin: Admin) -> int:
    return min(3, await admin.broker_count())


async def _create(admin: Admin, topic: Planned) -> None:
    """Tries with all the advice, then with only the part about durability, then with none."""
    for advice in (topic.advice, {_MIN_ISR: topic.advice[_MIN_ISR]}, {}):
        try:
            settings = topic.settings | advice
            return await admin.create_topic(topic.name, topic.partitions, topic.replicas, settings)
        except KafkaException as failure:
            if (error := failure.args[0]).code() not in _REFUSED:
                break
    raise NormstreamError(
        f"the topic {topic.name} can't be created: {error.name()} {error.str()}; "
        "`normstream topics plan` prints what to ask for"
    )
