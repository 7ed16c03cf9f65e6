"""Policy publication: a gate that opens a log puts its policy and lists there, if they are new."""

import logging

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.io import Output
from normstream.schemas import records
from normstream.schemas.errors import PolicyError
from normstream.streams.embedded.publications import GATE, PolicyFile
from normstream.streams.embedded.runner import Runner
from normstream.streams.policy_source import refuse_budget_reset

logger = logging.getLogger("normstream")


def append_control(runner: Runner, change: records.Change, by: str) -> list[Output]:
    control = records.Control(number=runner.engine.control + 1, change=change, by=by)
    return runner.append_own(control)


class GatePolicy:
    """Make it before the transaction, since parsing a changed list takes long."""

    def __init__(
        self, runner: Runner, policy: CompiledPolicy, file: PolicyFile | None, reset_budgets: bool
    ) -> None:
        self._runner, self._policy, self._file = runner, policy, file
        self._reset_budgets = reset_budgets
        self._lists = None
        if policy.lists:
            from normstream.streams.embedded.list_loading import GateLists

            self._lists = GateLists(policy, runner)
            self._lists.parse_changed()

    def publish_if_new(self) -> list[Output]:
        outputs: list[Output] = []
        runner, is_new = self._runner, self._is_new()
        versions = self._lists.append_changed(outputs) if self._lists else []
        if is_new:
            change = records.SetPolicy(policy=self._policy.plain, lists=versions or None)
            outputs += append_control(runner, change, GATE)
            if error := runner.engine.status(records.Probe()).policy_error:
                raise PolicyError(error)
        elif versions:
            outputs += append_control(runner, records.SetLists(lists=versions), GATE)
        return outputs

    def _is_new(self) -> bool:
        policy, current = self._policy, self._runner.engine.policy
        is_due = self._runner.is_due(policy.hash, self._file)
        if current is not None and current.hash == policy.hash:
            return False
        if not is_due:
            logger.warning(
                "this gate's policy (%s) is not new, so the one published since stays in force; "
                "see `normstream policy show`, and `normstream policy publish` to replace it",
                policy.hash,
            )
            return False
        if not self._reset_budgets:
            refuse_budget_reset(current, policy, "open the gate with reset_budgets=True")
        return True
