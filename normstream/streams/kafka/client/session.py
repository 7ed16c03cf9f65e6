"""A client's session with the brokers: records out, replies in, and the reason when none come."""

import asyncio
import logging
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition
from pydantic import ValidationError

from normstream.schemas.errors import Unavailable
from normstream.schemas.replies import Response, Waiting
from normstream.streams.kafka.records import fetched_of, read_reply
from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.batch_producer import BatchProducer
from normstream.streams.kafka.transport.blocking import close_client
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import consumer_config

_DIAGNOSIS_SECONDS = 3.0
_POLL_SECONDS = 0.1

logger = logging.getLogger("normstream")


class ClientSession:
    """Belongs to one event loop. Replies are read on a thread of their own.

    That thread calls `on_reply` for each reply whose caller starts with `name`.
    """

    def __init__(
        self,
        brokers: Brokers,
        topics: Topics,
        name: str,
        on_reply: Callable[[str, Response | Waiting], None],
    ) -> None:
        self.producer = BatchProducer(brokers)
        self.partitions = 0  # of the events topic; 0 until it is connected
        self.replied_at = float("-inf")
        self._brokers, self._topics, self._on_reply = brokers, topics, on_reply
        self._name = name.encode()
        self._consumer: Any = None
        self._read_error: KafkaError | None = None
        self._closing, self._may_read = False, threading.Event()
        # Started now, because the first connection may be made while the program exits.
        self._reader = threading.Thread(target=self._read, name="normstream-replies", daemon=True)
        self._reader.start()

    async def connect(self, reply_number: int) -> None:
        """`reply_number` picks the partition of the replies topic. Raises Unavailable."""
        topics = self._topics
        async with self._brokers.admin() as admin:
            counts = await topics.require(admin, topics.events, topics.replies)
            replies = (topics.replies, reply_number % counts[topics.replies])
            # Before anything is sent, or its reply could come first and be missed.
            end = (await admin.end_offsets([replies]))[replies]
        await self.producer.connect(topics.events)
        config = await consumer_config(self._brokers, topics.workers)
        # Its position can leave the topic, as when its machine has slept.
        own = {"auto.offset.reset": "latest", "fetch.wait.max.ms": 500}
        self._consumer = Consumer(config | own)
        self._consumer.assign([TopicPartition(*replies, end)])
        self._may_read.set()
        self.partitions = counts[topics.events]

    async def diagnose(self) -> str | None:
        """What may be holding replies up. Raises Unavailable if surely none can come."""
        topics = self._topics
        try:
            async with asyncio.timeout(_DIAGNOSIS_SECONDS), self._brokers.admin() as admin:
                await topics.require(admin, topics.events)
                if await admin.member_count(topics.workers) == 0:
                    raise Unavailable(
                        f"no worker is running for the prefix {topics.prefix!r}; start "
                        "`normstream worker`"
                    )
        except TimeoutError as error:
            return self._brokers.describe(error)
        failure = self._read_error
        return self.producer.last_error or (self._brokers.describe(failure) if failure else None)

    async def close(self) -> None:
        self._closing = True
        self._may_read.set()
        await close_client(self._reader.join)

    def _read(self) -> None:
        self._may_read.wait()
        while not self._closing:
            if (message := self._consumer.poll(_POLL_SECONDS)) is None:
                continue
            if (error := message.error()) is None:
                self._read_error = None
                if (key := message.key()) and key.startswith(self._name):
                    self._deliver(key.decode(errors="replace"), message)
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # the group is not used
                self._read_error = error
        if self._consumer is not None:
            self._consumer.close()

    def _deliver(self, caller: str, message: Any) -> None:
        record = fetched_of(message)
        try:
            reply = read_reply(record.value or b"", record.headers or ())
        except ValidationError as error:
            logger.warning("a reply was unreadable: %s", error.errors()[0]["msg"])
        else:
            self.replied_at = monotonic()
            self._on_reply(caller, reply)
