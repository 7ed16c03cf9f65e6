"""The tokens topic: one partition that is kept for ever, and made by whoever needs it first."""

from contextlib import AsyncExitStack
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Producer

from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.admin import REQUEST_SECONDS
from normstream.streams.kafka.transport.blocking import on_thread
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import read_batches


class TokenTopic:
    def __init__(self, brokers: str, prefix: str) -> None:
        self._brokers, self._topics = Brokers(brokers), Topics(prefix)
        self._resources = AsyncExitStack()
        self._next = 0

    async def open(self) -> Self:
        async with AsyncExitStack() as resources:
            self._admin = await resources.enter_async_context(self._brokers.admin())
            await self._topics.create_tokens(self._admin)
            self._resources = resources.pop_all()
        return self

    async def append(self, data: bytes) -> None:
        config = await self._brokers.config()
        config |= {"acks": "all", "message.timeout.ms": REQUEST_SECONDS * 1000}
        errors: list[KafkaError | None] = []

        def send() -> None:
            producer = Producer(config)
            producer.produce(
                self._topics.tokens, data, partition=0, on_delivery=lambda e, _: errors.append(e)
            )
            producer.flush()
            if errors[0] is not None:
                raise KafkaException(errors[0])

        with self._brokers.failing_clearly():
            await on_thread(send)

    async def read_new(self) -> list[bytes]:
        """Asking for the end is cheap, and tokens change rarely, so no consumer is kept."""
        topic = self._topics.tokens
        with self._brokers.failing_clearly():
            (end,) = (await self._admin.end_offsets([(topic, 0)])).values()
        if end <= self._next:
            return []
        batches = [batch async for batch in read_batches(self._brokers, topic, {0: end})]
        start, self._next = self._next, end
        return [each.value or b"" for batch in batches for each in batch if each.offset >= start]

    async def close(self) -> None:
        await self._resources.aclose()
