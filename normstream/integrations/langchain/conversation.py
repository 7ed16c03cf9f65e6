"""Message checks for what enters and leaves one step of a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Send

from normstream.client.errors import Blocked
from normstream.client.guarded_call import running_call
from normstream.client.requester import WaitStrategy
from normstream.integrations.cache import BoundedCache
from normstream.integrations.hook import APPLICATION, Hook, caller
from normstream.integrations.langchain import messages as find
from normstream.integrations.langchain.callbacks import Meter
from normstream.integrations.langchain.graphs import UNGATED_SUPERVISOR
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import Event
from normstream.schemas.json_values import digest_of

RUN = "normstream_run"
REFUSED = "[normstream refused this message]"
# In a message's `response_metadata`: the gated agent that wrote it, or whose tool did.
_AUTHOR = "normstream_agent"
_SUPERVISOR_HANDOFF = "__handoff_destination"
_already_checked: BoundedCache[bool] = BoundedCache(10_000)


class Conversation:
    """One step's view of its conversation. `agent` is None where the messages name the agent."""

    def __init__(
        self, hook: Hook, config: Any, state: Any, agent: str | None, key: str = "messages"
    ) -> None:
        self.history = find.history(state, key)
        self._hook, self._state, self._given_name = hook, state, agent
        self._graph_name: str | None = config.get("metadata", {}).get("lc_agent_name")
        self._thread = config["configurable"].get("thread_id")
        self._is_nested = "|" in config["configurable"].get("checkpoint_ns", "")
        if self._thread is not None:
            self.id: str | None = str(self._thread)
        elif isinstance(state, Mapping) and state.get(RUN):
            self.id = str(state[RUN])
        else:
            self.id = next((message.id for message in self.history), None)

    @property
    def holds_objects(self) -> bool:
        """Whether the state's reducer makes message objects, as `add_messages` does."""
        return bool(self.history) and self.history[0].id is not None

    def agent(self, message: BaseMessage | None = None) -> str | None:
        return self._given_name or (message.name if message else None) or self._graph_name

    @property
    def listener(self) -> str | None:
        """Who gets the agent's answer. As a node of a larger graph, it writes for any to read."""
        return None if self._is_nested and running_call() is None else caller()

    async def check_input(self, waiter: WaitStrategy) -> list[BaseMessage]:
        """Checks the prompt. Returns the messages that it has masked, or blanked as refused.

        LangGraph saves a run's input before any node sees it, so a refused message is still in
        the thread when the next one comes.
        """
        self._refuse_ungated_supervisor()
        waiting, changed = find.unanswered(self.history), []
        for place, message in enumerate(waiting, len(self.history) - len(waiting)):
            text, is_last = find.text_of(message), message is waiting[-1]
            if (text == REFUSED and not is_last) or _already_checked.get(self._key(message)):
                continue
            sender = message.response_metadata.get(_AUTHOR) or message.name or caller()
            # A reducer other than `add_messages` gives no ids, but a thread only grows.
            id = message.id or (None if self._thread is None else f"message-{place}")
            if not await self._check_once(waiter, sender, message, id):
                if is_last:  # the run is being tried again, perhaps because a halt was lifted
                    await self.check_masking(waiter, sender, self.agent(), message)
                else:
                    message.content = REFUSED
            if find.text_of(message) != text:
                self._store(message)
                changed.append(message)
        return changed

    async def check_added_input(
        self, waiter: WaitStrategy, messages: Sequence[BaseMessage], checked: Sequence[str | None]
    ) -> None:
        """Checks human messages that middleware or a state update added after the prompt."""
        for message in find.unanswered(messages):
            if message.id in checked or _already_checked.get(self._key(message)):
                continue
            # With one id, a reminder that is added to every request counts once.
            if not await self._check_once(waiter, APPLICATION, message, message.id or "added"):
                await self.check_masking(waiter, APPLICATION, self.agent(), message)

    async def check_replies(
        self,
        waiter: WaitStrategy,
        messages: Sequence[BaseMessage],
        to: str | None,
        meter: Meter,
        changeable: Sequence[BaseMessage],
    ) -> BaseMessage | None:
        """Checks what a model or a node has written, and reports the tokens that it took.

        It masks those that are `changeable` in place, and returns the last that it masked.
        """
        masked, ids = None, set(map(id, changeable))
        spoken = [(m, meter.take(m)) for m in messages if not isinstance(m, ToolMessage)]
        for unreturned in meter.rest():
            await self._hook.check_usage(waiter, self.id, self.agent(), unreturned)
        for message, usage in spoken:
            agent = self.agent(message)
            text = await self._hook.check_turn(
                waiter,
                self.id,
                agent,
                to,
                find.text_of(message),
                usage,
                maskable=id(message) in ids,
            )
            if text is not None:
                find.set_text(masked := message, text)
            if find.is_human(message):
                self.mark(message, agent)
        return masked

    async def check_masking(
        self,
        waiter: WaitStrategy,
        agent: str | None,
        to: str | None,
        message: BaseMessage,
        id: str | None = None,
    ) -> bool:
        """Checks a message, and returns whether it has masked it."""
        text = await self._hook.check_message(
            waiter, self.id, agent, to, find.text_of(message), id=id, maskable=True
        )
        if text is not None:
            find.set_text(message, text)
            _already_checked.put(self._key(message), True)
        return text is not None

    async def check_message(
        self, waiter: WaitStrategy, agent: str | None, to: str | None, content: Any
    ) -> None:
        await self._hook.check_message(waiter, self.id, agent, to, content)

    async def hand_off(self, waiter: WaitStrategy, output: Any, call: Event | None) -> None:
        """Checks each `goto` of a node's output, or of the tool that `call` ran."""
        for target in find.targets(output):
            name = target.node if isinstance(target, Send) else str(target)
            if name == "__end__":
                continue
            if call is not None:
                await self._hook.check_message(
                    waiter, self.id, call.agent, name, call.args or "", id=call.id
                )
            else:
                await self._hook.check_message(
                    waiter, self.id, self.agent(), name, self._task_in(target)
                )

    def mark(self, message: BaseMessage, agent: str | None) -> None:
        """Graphs pass an agent's words on as a HumanMessage. They must not count as the user's."""
        message.response_metadata[_AUTHOR] = agent or "agent"
        if find.is_human(message):
            _already_checked.put(self._key(message), True)

    def _task_in(self, target: str | Send) -> Any:
        """What a `Send` carries besides messages and the state that the node was given."""
        if not isinstance(target, Send):
            return ""
        if not (given := find.fields_of(target.arg)):
            return target.arg or ""
        known = dict(find.fields_of(self._state))
        return {k: v for k, v in given if k != "messages" and v is not known.get(k)} or ""

    async def _check_once(
        self, waiter: WaitStrategy, sender: str, message: BaseMessage, id: str | None
    ) -> bool:
        """Raises if the message is refused now. Returns False if it was refused before."""
        try:
            await self.check_masking(waiter, sender, self.agent(), message, id)
        except Blocked as blocked:
            decision = blocked.decision
            if any(finding.rule == "reused-id" for finding in decision.findings):
                # The same words came before, under another context.
                return await self._hook.was_allowed(waiter, decision)
            if not decision.repeat:
                raise
            return False
        return True

    def _store(self, message: BaseMessage) -> None:
        """Makes sure that the state has a message that was changed in place."""
        stored = dict(find.fields_of(self._state)).get("messages", self._state)
        if stored is not self.history:  # the state holds shorthand, such as (role, text)
            place = next(n for n, each in enumerate(self.history) if each is message)
            stored[place] = message

    def _key(self, message: BaseMessage) -> str:
        return digest_of((self._hook.conversation_key(self.id), message.id, find.text_of(message)))

    def _refuse_ungated_supervisor(self) -> None:
        """For a graph that was built by hand with langgraph-supervisor's handoff tools."""
        about = self.history[-1].response_metadata if self.history else {}
        if _SUPERVISOR_HANDOFF in about and _AUTHOR not in about and not self._hook.observing:
            raise NormstreamError(UNGATED_SUPERVISOR)
