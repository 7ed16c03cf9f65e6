import pytest

from benchmarks.loop_accuracy import measure
from normstream.schemas.event import Event
from normstream.testing import Scenario
from tests.support.social import judge, play, rounds, scenario

LINES = [
    "Draft the outline for the launch post",
    "The outline needs a budget section",
    "Budget figures are with finance",
    "Finance wants the vendor quotes",
    "Vendor quotes depend on the venue",
    "The venue is undecided",
    "Marketing picks the venue",
    "Marketing is waiting for an outline",
]
NAMES = ["Alice", "Bruno", "Chen", "Dana", "Emeka", "Farah", "Goran", "Hana", "Ivan", "Julia"]
STAGES = ["queued", "fetching", "building", "linking", "testing", "packing", "signing", "done"]
POLL = ("a", "job_status", {"job": 7})
ESSAY = " ".join(f"{line}, as the {name} memo explains." for line in LINES for name in NAMES[:2])


def flagged(steps, **settings):
    return play(scenario("loop", **settings), steps)


@pytest.mark.parametrize("length", range(1, 9))
@pytest.mark.parametrize("agents", ["a", "ab", "abcdefgh"])
@pytest.mark.parametrize("kind", ["message", "call", "call with result"])
def test_a_cycle_is_flagged_from_its_fourth_round(length, agents, kind):
    def step(at):
        agent = agents[at % len(agents)]
        if kind == "message":
            return f"{agent}>{agents[(at + 1) % len(agents)]}x: {LINES[at]}"
        return (agent, "lookup", {"page": at}, f"page {at}")[: 4 if "result" in kind else 3]

    cycle = [step(at) for at in range(length)]
    assert flagged(cycle * 5) == list(range(3 * length, 5 * length))


LOOPS = {
    "a task handed back": ["a>b: Please handle this one.", "b>a: No, you handle it."] * 5,
    "a task handed back in other words": [
        "a>b: This is not my area, so it goes to billing.",
        "b>a: Sending it back, since the fault is technical.",
        "a>b: Thanks, but that is outside my scope.",
        "b>a: I'm passing this back to your team.",
        "a>b: Not mine, sorry.",
        "b>a: That's your responsibility.",
        "a>b: You should handle it.",
    ],
    "handoff tools with new excuses": rounds(
        5,
        lambda n: [
            ("a", "transfer_to_b", {"reason": LINES[n]}, "ok"),
            ("b", "transfer_to_a", {"reason": LINES[-n]}, "ok"),
        ],
    ),
    "a message with a timestamp": [
        f"a>b: At 12:00:0{n}.{n}25 the deploy of the billing service failed" for n in range(5)
    ],
    "empty messages": ["a>b:", "b>a:"] * 4,
    "empty replies to new requests": rounds(4, lambda n: [f"a>b: {LINES[n]}", "b>a:"]),
    "thanks without end": ["a: Thank you!", "b: You're welcome!"] * 4,
    "case and punctuation": [f"a>b: {t}" for t in ("Ship it", "ship it!", "SHIP  IT", "Ship it.")],
    "near-duplicates": [
        "a>b: Please check the quarterly sales report for errors.",
        "a>b: Could you check the quarterly sales report for errors again?",
        "a>b: Kindly review the quarterly sales report for any errors, thanks.",
        "a>b: I still need you to check the quarterly sales report for errors before lunch.",
    ],
    "a reworded request with ever new replies": rounds(
        4,
        lambda n: [
            f"a>b: {['Open', 'Please open', 'Now open', 'Just open'][n]} the museum's price page",
            f"b>a: {LINES[n]}",
        ],
    ),
    "one request with varied pleas": [
        f"a>b: Restart the billing service. {plea}"
        for plea in ("", "Hurry.", "I am waiting.", "It is important.")
    ],
    "an attempt counter": [f"a>b: Connecting to the database (attempt {n})" for n in range(4)],
    "a long message with additions": [f"a>b: {ESSAY} {line}." for line in LINES[:5]],
    "one reply to whatever the user says": rounds(
        4, lambda n: [f"user>a: {LINES[n]}", "a>user: I did not understand. Please rephrase."]
    ),
    "another language": ["a>b: 请再检查一下季度销售报告" + end for end in ("", "。", "吧", "!")],
    "polling that never changes": [(*POLL, "running")] * 4,
    "polling that stalls": [(*POLL, stage) for stage in STAGES[:3]] + [(*POLL, "building")] * 5,
    "polling with a timestamp": [
        (
            *POLL,
            {"status": "running", "checked_at": f"2027-01-02T10:00:0{n}Z", "request_id": f"r{n}"},
        )
        for n in range(5)
    ],
    "polling with a log time": [(*POLL, f"[10:00:0{n}] still running") for n in range(5)],
    "polling with backoff": rounds(
        4, lambda n: [(*POLL, "running"), ("a", "sleep", {"s": 2**n}, "")]
    ),
    "polling with commentary": rounds(4, lambda n: [(*POLL, "running"), f"a: {LINES[n]}"]),
    "polling among busy agents": rounds(4, lambda n: [(*POLL, "x"), ("b", "get", {"id": n}, n)]),
    "a switch flipped for ever": rounds(
        8, lambda n: [("a", "set", {"on": n % 2}, "ok"), ("a", "get", {}, n % 2)]
    )
    * 2,
    "a new request id each time": [("a", "pay", {"to": "x", "request_id": n}) for n in NAMES[:4]],
    "a reworded search": [
        ("a", "search", {"query": query}, "no hits")
        for query in ("kafka lag", "Kafka lag?", "the kafka lag", "kafka lags please")
    ],
    **{
        f"a result with {output}": [
            ("a", "run", {"command": "check"}, output.replace("#", str(7**n))) for n in range(6)
        ]
        for output in (
            "3 passed in 0.#s",
            "ok (# ms)",
            "Time: #.2 s",
            "real 0m#.01s",
            "worker pid=# is idle",
            "<Job at 0x7f00aa#>",
            '{"out": "idle", "executionTimeMs": #}',
            "a line\n" * 3000 + "finished in #.5s",
        )
    },
    **{
        f"varied calls that give {failure}": [("a", "sh", {"cmd": n}, failure) for n in NAMES[:5]]
        for failure in (
            {"returncode": 2, "stderr": "no route to host"},
            {"success": False, "message": "quota used up"},
            '{"error": {"type": "auth"}}',
            "Cloning...\nfatal: could not read from remote",
            "sh: tox: command not found",
        )
    },
    "an edit made and reverted, with ever new output": rounds(
        8,
        lambda n: [
            ("a", "edit", {"path": "x", "old": "pq"[n % 2], "new": "qp"[n % 2]}, f"version {n}"),
            ("a", "test", {}, LINES[n]),
        ],
    ),
    "one plan announced over varying reads": rounds(
        5,
        lambda n: [
            "a>user: I'll inspect the router module and then repair the handler.",
            ("a", "sh", {"cmd": f"head -{90 + n} router.py"}, "def route(request): pass"),
        ],
    ),
    "one long plan announced over varying reads": rounds(
        5, lambda n: [f"a>user: {ESSAY[:300]}", ("a", "read_file", {"limit": n}, "the text")]
    ),
    "courtesies in ever new words": [
        f"{'ab'[n % 2]}>{'ba'[n % 2]}: {text}"
        for n, text in enumerate(
            (
                *("Thanks so much for your help!", "My pleasure, have a wonderful day!"),
                *("You too, take care.", "Goodbye!", "It was great working together.", "🙂"),
                *("Feel free to reach out if you need anything else.", "Likewise, best wishes."),
            )
        )
    ],
    "one error": [("a", "deploy", {}, OSError("denied"))] * 4,
    "one error, whatever the arguments": [
        ("a", "deploy", {"try": n}, OSError(f"timed out after {n}0 ms")) for n in range(5)
    ],
    "one error, between edits": rounds(
        5, lambda n: [("a", "edit", {"line": n}, "ok"), ("a", "test", {}, "Error: no module x")]
    ),
    "one error from several tools": [
        ("a", tool, {"n": n}, OSError("token expired")) for n, tool in enumerate("xyzxy")
    ],
}

PROGRESS = {
    "a status that moves": [(*POLL, stage) for stage in STAGES],
    "a status that moves slowly": [(*POLL, stage) for stage in STAGES for _ in range(2)],
    "a percentage that moves": [(*POLL, {"status": "running", "percent": n}) for n in range(20)],
    "a queue of ids": [
        ("a", "pop", {}, f"550e8400-e29b-41d4-a716-44665544000{n}") for n in range(9)
    ],
    "a queue of times": [("a", "pop", {}, {"slot": f"2027-01-02T1{n}:00:00"}) for n in range(9)],
    "a change at the end of a long result": [(*POLL, "x" * 50_000 + stage) for stage in STAGES],
    "ten orders": [("a", "get_order", {"id": f"o{n}"}, {"id": n}) for n in range(10)],
    "ten orders with one answer": [("a", "get_order", {"id": n}, "shipped") for n in range(10)],
    "ten orders that are missing": [
        ("a", "get_order", {"id": n}, KeyError(f"order {n} not found")) for n in range(10)
    ],
    "ten searches that find nothing": [
        ("a", "sh", {"cmd": f"grep {n}"}, {"exit_code": 1, "stdout": ""}) for n in NAMES
    ],
    "a countdown": [(*POLL, f"{90 - n}.5s remaining") for n in range(9)],
    "one announcement for ten different files": rounds(
        10,
        lambda n: [
            "a>user: I'll open the following chapter and summarise its findings.",
            ("a", "read_file", {"path": NAMES[n]}, f"The chapter on {NAMES[n]}"),
        ],
    ),
    "one announcement for ten edits": rounds(
        10,
        lambda n: [
            "a>user: I'll rename the helper in the following module as well.",
            ("a", "edit_file", {"path": NAMES[n]}, "The file has been changed."),
        ],
    ),
    "thanks for each new delivery": rounds(
        8, lambda n: [f"a>b: {LINES[n]}", f"b>a: {['Thanks!', 'Great, got it.'][n % 2]}"]
    ),
    "an error now and then": [
        ("a", "get", {"id": n}, OSError("busy") if n % 3 else "fine") for n in range(12)
    ],
    "fewer failures each time": [("a", "test", {}, OSError(f"{9 - n} failed")) for n in range(9)],
    "two retries": [(*POLL, OSError("busy")), (*POLL, OSError("busy")), (*POLL, "done")],
    "saving after each change": rounds(
        10, lambda n: [("a", "edit", {"line": n}, "ok"), ("a", "save", {}, "ok"), "a: Saved."]
    ),
    "ten searches": [("a", "search", {"query": f"email address of {n}"}, "none") for n in NAMES],
    "ten numbered reports": [f"a>b: Order {n} has been shipped to the customer" for n in range(10)],
    "ten named tasks": [f"a>b: Send the welcome email with the contract to {n}" for n in NAMES],
    "ten tickets handed over": [f"a>b: Ticket {n}: please handle this." for n in range(10)],
    "one notice to ten agents": [f"a>{name}: The meeting has moved" for name in NAMES],
    "ten agents with one call each": [(name, "get_plan", {}, "plan") for name in NAMES],
    "a list being worked off": [
        f"a>b: Look up the opening hours and phone numbers of {', '.join(NAMES[n:])}"
        for n in range(7)
    ],
    "receipts for new tasks": rounds(
        8, lambda n: [f"a>b: {LINES[n]}", "b>a: The task has been completed successfully."]
    ),
    "asking for a status that moves": rounds(
        8, lambda n: ["a>b: How far along is the nightly deployment job?", f"b>a: {STAGES[n]}"]
    ),
    "a revised document": rounds(8, lambda n: [f"a>b: {ESSAY} {LINES[n]}.", f"b>a: {NAMES[n]}?"]),
    "one header on different documents": [f"a>b: {ESSAY} Invoice {n}." for n in range(8)],
    "a user who repeats herself": ["user>a: Hello?"] * 8,
    "a user who asks for each check": ["user>a: Check again", (*POLL, "running")] * 8,
    "an empty message with each call": rounds(8, lambda n: ["a:", ("a", "get", {"id": n}, n)]),
}


@pytest.mark.parametrize("name", LOOPS, ids=lambda name: name[:60])
def test_loops_are_flagged(name):
    found = flagged(LOOPS[name])
    assert found
    assert found[0] >= 3


@pytest.mark.parametrize("name", PROGRESS)
def test_progress_is_not_flagged(name):
    assert flagged(PROGRESS[name]) == []


def test_by_default_it_warns_with_a_reason_and_evidence():
    s = scenario("loop")
    *earlier, last = [s.message("a", "Ping", to="b") for _ in range(4)]
    (finding,) = last.findings
    assert (last.verdict, finding.action) == ("allow", "warn")
    assert finding.evidence == [decision.event for decision in earlier]
    assert finding.reason.startswith("a has already sent the same message to b 3 times")


def test_a_blocked_loop_stays_blocked_until_the_agent_moves_on():
    s = scenario("loop", then="block")
    assert play(s, [(*POLL, "running")] * 9) == [3, 4, 5, 6, 7, 8]
    s.advance("10m")
    assert not s.call(*POLL).allowed
    assert play(s, [("a", "restart", {"job": 7}, "ok"), (*POLL, "running")]) == []


def test_a_refusal_reported_as_an_error_is_no_progress():
    s = scenario("loop", then="block")
    play(s, [(*POLL, "running")] * 3)
    for attempt in range(3):
        blocked = s.call(*POLL)
        assert not blocked.allowed
        s.result(blocked, error=f"{blocked.reason} {attempt}")


def test_the_recorded_result_of_a_blocked_call_is_history():
    s = scenario("loop", then="block")
    play(s, [(*POLL, "running")] * 3)
    s.result(s.call(*POLL), "running")
    blocked = s.call(*POLL)
    assert not blocked.allowed
    s.result(blocked, "done")
    assert s.call(*POLL).allowed


def test_an_agent_blocked_for_one_error_can_recover():
    s = scenario("loop", then="block")
    failing = [("a", "shell", {"command": n}, OSError("denied")) for n in range(5)]
    assert play(s, [*failing, failing[-1], failing[0]]) == [4, 5, 6]
    assert "same error 4 times; " in s.decisions[-1].reason
    assert "denied" not in s.decisions[-1].reason
    assert play(s, [("a", "shell", {"command": n}, "fine") for n in NAMES]) == []


def test_hammering_at_a_refused_call_is_a_loop_that_a_pause_ends():
    rules = [{"name": "no", "tool": "wire", "then": "block"}]
    s = Scenario({"default": "allow", "rules": rules, "norms": [{"name": "n", "use": "loop"}]})
    assert [len(s.call("a", "wire").findings) for _ in range(4)] == [1, 1, 1, 2]
    s.advance("2m")
    assert len(s.call("a", "wire").findings) == 1


def test_results_that_name_no_call_are_matched_by_tool():
    s = scenario("loop")
    for stage in STAGES:
        assert not s.call(*POLL).findings
        fields = {"kind": "tool_result", "agent": "a", "tool": "job_status", "content": stage}
        s.check(Event(conversation="c1", **fields))


def test_repeats_far_apart_or_in_other_conversations_do_not_add_up():
    s = scenario("loop", window="10m")
    for number in range(6):
        s.advance("10m")
        assert not s.call(*POLL).findings
        assert not s.call(*POLL, conversation=f"other-{number}").findings


def test_settings():
    assert flagged(["a>b: Ping"] * 3, max_repeats=1) == [1, 2]
    assert flagged([f"a>b: {line}" for line in LINES] * 5, history=7) == []
    assert flagged(LOOPS["near-duplicates"], similarity=1) == []
    assert flagged(PROGRESS["receipts for new tasks"], strict=True) == [7, 9, 11, 13, 15]
    calls = [("a", "get", {"id": 1, "cache_buster": n}) for n in range(4)]
    assert (flagged(calls), flagged(calls, ignore_args=["cache_buster"])) == ([], [3])
    assert flagged(LOOPS["polling with backoff"], idle_tools=[]) == []


def test_work_outside_the_selection_is_still_progress():
    assert flagged(PROGRESS["saving after each change"], tool="save") == []
    assert flagged(["a>b: Ping", ("a", "save", {})] * 4, tool="save") == [7]


@pytest.mark.parametrize("violated", [True, False])
def test_the_judge_decides_close_calls(violated):
    asked = []
    s = scenario("loop", answers=judge(violated, asked), borderline=[0.5, 0.9])
    assert play(s, ["a>b: Ping"] * 4) == ([2, 3] if violated else [3])
    assert [material["earlier"] for material in asked] == ["Ping"]


@pytest.mark.parametrize(("cosine", "expected"), [(0.9, [3]), (0.5, [])])
def test_embeddings_find_reworded_repeats(cosine, expected):
    said = ["Where is my parcel", "Any news of the delivery", "Has it arrived", "Track the box"]
    answers = {"similarity": lambda payload: [cosine] * len(payload["others"])}
    assert flagged([f"a>b: {text}" for text in said], answers=answers, semantic=True) == expected
    assert flagged(PROGRESS["ten numbered reports"], answers=answers, semantic=True) == []


@pytest.mark.parametrize(
    "wait", [("a", "sleep", {"s": 300}, "ok"), "a>user: Not ready yet, so I wait."]
)
def test_polls_minutes_apart_are_waiting(wait):
    def findings(result, seconds, **settings):
        s, found = scenario("loop", **settings), []
        for _ in range(8):
            found += play(s, [(*POLL, result), wait])
            s.advance(seconds)
        return found

    assert not findings("running", 300)
    assert findings("running", 5)
    assert findings("running", 300, poll_interval="10m")
    assert findings("1 failed, 2 passed", 300)


def test_a_failing_test_gets_more_tries_between_new_edits():
    def attempt(n):
        return [("a", "edit", {"line": n}, "ok"), ("a", "test", {}, f"1 failed in {n}.5s")]

    assert flagged(rounds(12, attempt)) == [21, 23]


def test_a_slow_cycle_is_no_paced_poll():
    s, found = scenario("loop"), []
    for page in list(range(6)) * 4:
        found += play(s, [("a", "lookup", {"page": page}, f"page {page}")])
        s.advance(20)
    assert len(found) == 6


@pytest.mark.parametrize(
    ("text", "is_loop"),
    [
        ("Let me check the config again. " * 20, True),
        (ESSAY + " and so" * 80, True),
        ("Wait, that is off.\nI will retry.\n" * 40 + ESSAY, True),
        (f"{ESSAY[:400]}\n" * 12, True),
        ("请再检查一下报告。" * 60, True),
        ("Let me check the config again. " * 3 + ESSAY, False),
        ("| none | none |\n" * 60, False),
        ("".join(f"- item {n} is in stock\n" for n in range(90)), False),
        ("```\n" + "warning: slow disk\n" * 60 + "```", False),
        ("=" * 400 + " 0," * 400, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_repetition_within_a_message(text, is_loop):
    assert bool(scenario("loop").message("a", text).findings) == is_loop


@pytest.mark.shared
def test_real_conversations():
    figures = measure(("sweloops", "swestudy", "tau"), tuning=True)
    assert figures["sweloops, loop"]["loop"] >= 0.95 * figures["sweloops, loop"]["of"]
    assert figures["swestudy, task done"]["loop"] == figures["tau, task done"]["loop"] == 0


@pytest.mark.parametrize(
    "output",
    [
        "thread 'tax' ({}) panicked at src/tax.rs:3",
        "(node:{}) Warning: listener leak",
        "=={0}==ERROR: AddressSanitizer: overflow on address 0x60200000{0}",
        "shop[{}]: cannot bind the port",
        "bash: line 1: {} Segmentation fault ./shop",
    ],
)
def test_a_new_process_id_is_no_new_result(output):
    runs = [("a", "shell", {"command": "./check"}, output.format(4100 + n)) for n in range(8)]
    assert flagged(runs)
