"""Control replication: copies the operators' changes into the partitions of the events topic."""

from bisect import bisect_right
from collections.abc import Mapping

from normstream.schemas.records import Control, Reserve, SetPolicy
from normstream.streams.kafka.records import partition_for
from normstream.streams.kafka.worker.publisher import OutputPublisher


class ControlCopier:
    """A partition takes the changes in order, and rejects a second copy of one as stale."""

    def __init__(self, changes: Mapping[int, Control], publisher: OutputPublisher) -> None:
        self._changes, self._publisher = changes, publisher
        self._copied: dict[int, int] = {}  # by partition, the last change known to be on its log
        self._policies = [1]  # the numbers of the changes that set a policy
        self._seen = 1  # the last change that `_policies` accounts for
        # A partition that is down when this worker starts may still lack the newest policy.
        self._presumed = max(self._policy_at(len(changes)) - 1, 1)

    def copy_new(self, partition: int, last: int) -> int:
        """Copies every change after number `last`, and returns the newest one's number."""
        return self._copy(partition, last, len(self._changes))

    def copy_before(self, request: Reserve, taken: int) -> Reserve:
        """Puts the policy of the partition that asks on the ledger's log, ahead of its request.

        The ledger's own worker may be down, and would copy the policy only behind the request. A
        call that is decided under a lowered limit would then be tested against the old one.
        The returned request names that policy, so that a ledger which still lacks it refuses.
        """
        partition = partition_for(request, self._publisher.partitions)
        change = self._policy_at(taken)
        self._copy(partition, self._copied.get(partition, self._presumed), change)
        return request if change == 1 else request.model_copy(update={"change": change})

    def _copy(self, partition: int, last: int, until: int) -> int:
        while last < until and (control := self._changes.get(last + 1)) is not None:
            self._publisher.append(self._publisher.keyring.sign(control), partition)
            last += 1
        self._copied[partition] = last
        return last

    def _policy_at(self, number: int) -> int:
        """The number of the last change, up to this one, that may have set a policy."""
        while (control := self._changes.get(self._seen + 1)) is not None:
            self._seen += 1
            if isinstance(control.change, SetPolicy):
                self._policies.append(self._seen)
        if number > self._seen:  # another worker copied it in before this one read it
            return number
        return self._policies[bisect_right(self._policies, max(number, 1)) - 1]
