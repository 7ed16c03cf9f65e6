"""What goes wrong. Each fault mends itself, and the lanes run side by side, so faults overlap."""

import random
import signal
import time
from collections import defaultdict
from typing import NamedTuple

from drills.stage import TIMEOUT
from tests.support.topics import eventually

_DAY = 24 * 3600


class Fault(NamedTuple):
    name: str
    lane: str
    weight: int
    cause: object


FAULTS = []


def _fault(lane, weight):
    def register(cause):
        FAULTS.append(Fault(cause.__name__.strip("_").replace("_", "-"), lane, weight, cause))

    return register


def plan(seed, count, names=()):
    """Each lane's faults, as (share of the run at which it is due, fault). Every kind is drawn
    once before any is drawn again."""
    chance = random.Random(seed)
    kinds = [fault for fault in FAULTS if not names or fault.name in names]
    drawn = chance.sample(kinds, min(count, len(kinds)))
    drawn += chance.choices(kinds, [kind.weight for kind in kinds], k=count - len(drawn))
    lanes = defaultdict(list)
    for due, fault in zip(sorted(chance.uniform(0.1, 0.9) for _ in drawn), drawn, strict=True):
        lanes[fault.lane].append((due, fault))
    return lanes


def _kill(service, chance):
    service.kill()
    time.sleep(chance.uniform(0, 2))
    service.start()


def _working(stage, chance):
    worker = chance.choice(stage.workers)
    worker.wait_for('"ready"')
    return worker


@_fault("workers", 5)
def _worker_killed(stage, chance):
    _kill(_working(stage, chance), chance)


@_fault("workers", 1)
def _all_workers_killed(stage, chance):
    _working(stage, chance)
    for worker in stage.workers:
        worker.kill()
    for worker in stage.workers:
        worker.start()


@_fault("workers", 3)
def _worker_paused(stage, chance):
    process = _working(stage, chance).process
    process.send_signal(signal.SIGSTOP)
    time.sleep(stage.session + chance.uniform(2, 5))
    process.send_signal(signal.SIGCONT)


@_fault("workers", 2)
def _worker_added_or_removed(stage, chance):
    if len(stage.workers) < 3:
        stage.add_worker().wait_for("partitions assigned")
    else:
        stage.workers.pop(chance.randrange(3)).stop()


@_fault("workers", 2)
def _policy_changed_in_a_rebalance(stage, chance):
    worker, policy = _working(stage, chance), stage.next_policy()
    worker.process.send_signal(signal.SIGSTOP)  # so that it can't answer before it is killed
    _kill(worker, chance)
    stage.retry(lambda: stage.operator.publish(policy), "the policy to be in force")


@_fault("workers", 3)
def _network_cut(stage, chance):
    """Between one worker and some or all brokers, often for longer than its session."""
    if stage.proxied_worker is None:
        stage.workers.pop().stop()
        stage.add_worker()
    stage.proxied_worker.wait_for('"ready"')
    proxies = chance.sample(stage.cluster.proxies, chance.choice([1, 3, 3]))
    for proxy in proxies:
        proxy.cut()
    time.sleep(stage.session * chance.uniform(0.5, 3))
    reset = chance.random() < 0.5
    for proxy in proxies:
        proxy.mend(reset=reset)


@_fault("workers", 3)
def _servers_killed_before_replies(stage, chance):
    """With the workers paused, calls are on the log when their callers lose the connection."""
    paused = [worker.process for worker in stage.workers]
    for server in stage.servers:
        server.wait_for("serving decisions")
    for process in paused:
        process.send_signal(signal.SIGSTOP)
    time.sleep(chance.uniform(0.5, 1))
    for server in stage.servers:
        server.kill()
    for process in paused:
        process.send_signal(signal.SIGCONT)
    for server in stage.servers:
        server.start()


@_fault("workers", 5)
def _server_killed(stage, chance):
    server = chance.choice(stage.servers)
    server.wait_for("serving decisions")
    _kill(server, chance)


@_fault("workers", 1)
def _server_restarted(stage, chance):
    server = chance.choice(stage.servers)
    server.wait_for("serving decisions")
    server.stop()
    server.start()


def _events_partitions(stage):
    def describe():
        name = stage.topics.names.events
        return stage.topics.admin(lambda admin: admin.describe_topics([name]))[0]["partitions"]

    return stage.retry(describe, "the topic's description")[0]


def _bring_back(stage, broker):
    broker.launch()
    broker.process.wait_for("Kafka Server started", TIMEOUT)
    eventually(
        lambda: time.sleep(0.5) or all(len(p["isr"]) == 3 for p in _events_partitions(stage)),
        "the replicas to be in step",
        TIMEOUT,
    )


@_fault("brokers", 1)
def _broker_restarted(stage, chance):
    broker = chance.choice(stage.cluster.brokers)
    broker.stop()
    _bring_back(stage, broker)


@_fault("brokers", 2)
def _leader_killed(stage, chance):
    leader = chance.choice(_events_partitions(stage))["leader"]
    broker = stage.cluster.brokers[max(leader, 1) - 1]
    broker.kill()
    time.sleep(chance.uniform(0, 3))
    _bring_back(stage, broker)


@_fault("archive", 4)
def _archiver_killed(stage, chance):
    stage.archiver.wait_for("wrote a segment")
    time.sleep(chance.uniform(0, 5))
    _kill(stage.archiver, chance)


@_fault("archive", 2)
def _s3_away(stage, chance):
    stage.s3.kill()
    time.sleep(chance.uniform(1, 6))
    stage.s3.start()


@_fault("clients", 5)
def _agent_killed(stage, chance):
    _kill(chance.choice(stage.agents), chance)


@_fault("clients", 3)
def _executor_killed(stage, chance):
    _kill(stage.executor, chance)


@_fault("clients", 2)
def _policy_changed_before_a_claim(stage, chance):
    """The calls that were allowed while the executor was down must be decided again."""
    stage.executor.kill()
    try:
        time.sleep(chance.uniform(1, 3))
        policy = stage.next_policy()
        stage.retry(lambda: stage.operator.publish(policy), "the policy to be in force")
    finally:
        stage.executor.start()


@_fault("clients", 2)
def _publisher_killed(stage, chance):
    """Often in a transaction, which holds up its partitions until the restart aborts it."""
    begun = len(stage.journal.read("transaction"))
    eventually(lambda: len(stage.journal.read("transaction")) > begun, "a transaction", TIMEOUT)
    _kill(stage.publisher, chance)


@_fault("clients", 2)
def _approver_killed(stage, chance):
    _kill(stage.approver, chance)


@_fault("clients", 3)
def _clock_skewed(stage, chance):
    """By more than the limits' windows, and perhaps than the horizon. It stays wrong."""
    agent = chance.choice(stage.agents)
    agent.stop()
    agent.command[-1] = chance.choice([-1, 1]) * chance.randrange(_DAY, 30 * _DAY)
    agent.start()


@_fault("judge", 3)
def _judge_away(stage, chance):
    stage.judge_is_away = True
    time.sleep(chance.uniform(2, 8))
    stage.judge_is_away = False
