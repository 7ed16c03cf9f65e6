import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { inspect } from "node:util";
import { AlreadyReleased, Blocked, type Decision, Gate, Held, Undecided } from "../src/index.ts";
import {
  approve,
  assertCharged,
  newGate,
  newRefund,
  operator,
  service,
  thrown,
  unique,
} from "./support.ts";

const returning = (value: unknown) => newGate().tool("lookup", () => value)({});
const throwing = (error: unknown) => newGate().tool("lookup", () => Promise.reject(error))({});
const ruleOf = (error: Blocked) => error.decision.findings[0]?.rule;

describe("decisions", () => {
  test("check gives the verdict and its reason", async () => {
    const gate = newGate();
    assert.equal((await gate.check({ kind: "tool_call", tool: "lookup" })).allowed, true);
    const blocked = await gate.check({ kind: "tool_call", tool: "db.drop" });
    assert.deepEqual([blocked.verdict, blocked.allowed], ["block", false]);
    assert.match(blocked.reason, /db\.drop/);
  });

  test("a call that has run is not `allowed`, though its verdict is", async () => {
    const gate = newGate();
    await gate.tool("lookup", () => 1)({ q: 1 }, { id: "once" });
    const again = await gate.check({
      id: "once",
      kind: "tool_call",
      tool: "lookup",
      args: { q: 1 },
    });
    assert.deepEqual([again.verdict, again.allowed], ["allow", false]);
  });

  test("a message that needs a mask is admitted only for a caller who applies it", async () => {
    const message = { kind: "message", content: "Ask ann@corp.io" } as const;
    await thrown(newGate().admit(message), Blocked);
    const { masked } = await newGate().admit({ ...message, maskable: true });
    assert.deepEqual(masked, { content: "Ask [email]" });
  });

  test("the contexts of the gate, the tool and the call are merged", async () => {
    const gate = newGate({ context: { team: "ops" } });
    const deploy = gate.tool("deploy", () => "done", { context: { stage: "test" } });
    assert.equal(await deploy({}, { conversation: undefined }), "done");
    await thrown(deploy({}, { context: { stage: "live" } }), Blocked);
  });

  test("tenants share no limit", async () => {
    const { refund, paid } = newRefund();
    for (const tenant of ["a", "a", "b"]) await refund(500, { tenant });
    await thrown(refund(500, { tenant: "a" }), Blocked);
    assert.equal(paid.length, 3);
  });

  test("a rule's warning is logged", async () => {
    const warnings: string[] = [];
    await newGate({ warn: (line) => warnings.push(line) }).tool("export", () => 1)({});
    assert.match(warnings.join(), /^support's tool_call in name-\d+: .*noted/);
  });
});

describe("guarded functions", () => {
  test("calls at the same time stay within a limit", async () => {
    const { refund, paid } = newRefund();
    await Promise.allSettled(Array.from({ length: 30 }, () => refund(100)));
    assert.equal(paid.length, 10);
  });

  test("an id runs once, however many try", async () => {
    const { refund, paid } = newRefund();
    await Promise.allSettled(Array.from({ length: 8 }, () => refund(10, { id: "r1" })));
    assert.equal((await thrown(refund(10, { id: "r1" }), AlreadyReleased)).outcome, "ok");
    assert.equal(ruleOf(await thrown(refund(11, { id: "r1" }), Blocked)), "reused-id");
    assert.deepEqual(paid, [10]);
  });

  test("the longest id has its outcome recorded too", async () => {
    const { refund } = newRefund();
    const id = "x".repeat(512);
    await refund(10, { id });
    assert.equal((await thrown(refund(10, { id }), AlreadyReleased)).outcome, "ok");
  });

  test("a function's error is thrown as it is, and is reported", async () => {
    const [customer, declined] = [unique(), new RangeError("declined")];
    const refund = newGate().tool("stripe.refund", () => Promise.reject(declined));
    assert.equal(await thrown(refund({ customer, amount: 400 }), RangeError), declined);
    await assertCharged(customer, 0);
  });

  test("a call that is aborted while it runs stays charged", async () => {
    const [customer, controller] = [unique(), new AbortController()];
    const refund = newGate().tool("stripe.refund", (_, { signal }) => {
      controller.abort();
      signal?.throwIfAborted();
    });
    await thrown(refund({ customer, amount: 400 }, { signal: controller.signal }), DOMException);
    await assertCharged(customer, 400);
  });

  test("a call that is aborted beforehand does not run", async () => {
    const { refund, paid, customer } = newRefund();
    await thrown(refund(400, { signal: AbortSignal.abort() }), DOMException);
    assert.deepEqual(paid, []);
    await assertCharged(customer, 0);
  });

  const secret = "TOP-SECRET";
  const hiding = {
    text: () => returning(secret),
    "a Map": () => returning(new Map([[1, secret]])),
    "a Set": () => returning({ found: new Set([secret]) }),
    bytes: () => returning(Buffer.from(secret)),
    "a returned error": () => returning({ failure: new Error(secret) }),
    "an error's cause": () => returning(new Error("failed", { cause: secret })),
    "a graph with cycles": () => {
      const nodes = Array.from({ length: 30 }, () => ({ secret, links: [] as unknown[] }));
      for (const node of nodes) node.links = nodes;
      return returning(nodes);
    },
    "a response": () => returning(new Response(secret)),
    "a stream": () => returning({ body: new Blob([secret]).stream() }),
    "a promise in a field": () => returning({ later: Promise.resolve(secret) }),
    "the end of 2 MB": () => returning(`${"a ".repeat(1e6)}${secret}`),
    "the end of 6 MB": () => returning([`${"é ".repeat(2e6)}${secret}`]),
    "an error": () => throwing(new Error(secret)),
    "a thrown object": () => throwing({ secret }),
  };
  for (const [where, call] of Object.entries(hiding)) {
    test(`a secret in ${where} is withheld`, async () => {
      const error = await thrown(call(), Blocked);
      assert.equal(error.ran, true);
      assert.doesNotMatch(inspect(error), /a a a|é é/);
    });
  }

  test("a result with no JSON form is returned as it is", async () => {
    const odd: Record<string, unknown> = { n: Number.NaN, big: 2n ** 70n, cut: "\ud83d", f() {} };
    odd.embedding = new Float32Array(2);
    assert.equal(await returning(odd), odd);
    assert.equal(await returning(undefined), undefined);
  });
});

describe("approvals", () => {
  test("a held call waits, and runs once it is approved", async () => {
    const { refund, paid } = newRefund();
    assert.equal(await refund(600, { onHeld: approve }), "refunded");
    assert.deepEqual(paid, [600]);
  });

  test("a denied call does not run", async () => {
    const { refund, paid } = newRefund();
    const onHeld = (held: Decision) => operator("deny", held.approval ?? "", "too much");
    assert.match((await thrown(refund(600, { onHeld }), Blocked)).message, /too much/);
    assert.deepEqual(paid, []);
  });

  for (const waitMs of [0, 50]) {
    test(`after waiting ${waitMs} ms, a held call goes on under its id`, async () => {
      const { refund, paid } = newRefund(newGate({ warn() {} }));
      const { decision } = await thrown(refund(600, { waitMs }), Held);
      assert.deepEqual(paid, []);
      await approve(decision);
      await refund(600, { id: decision.event });
      assert.deepEqual(paid, [600]);
    });
  }

  test("of several that wait for one call, one runs it", async () => {
    const { refund, paid } = newRefund();
    let waiting = 0;
    const onHeld = (held: Decision) => ++waiting === 3 && approve(held);
    await Promise.allSettled([1, 2, 3].map(() => refund(600, { id: "r1", onHeld })));
    assert.deepEqual(paid, [600]);
  });

  test("an abort ends the wait, and withdraws the request", async () => {
    const { refund, paid } = newRefund();
    const before = await operator("approvals");
    const controller = new AbortController();
    const onHeld = () => setTimeout(() => controller.abort(), 50);
    await thrown(refund(600, { signal: controller.signal, onHeld }), DOMException);
    assert.deepEqual([paid, await operator("approvals")], [[], before]);
  });

  test("arguments that change during the wait are refused", async () => {
    const args = { customer: unique(), amount: 600 };
    const onHeld = (held: Decision) => {
      args.amount = 60_000;
      approve(held);
    };
    const refund = newGate().tool("stripe.refund", () => assert.fail("it ran"));
    assert.match((await thrown(refund(args, { onHeld }), Blocked)).message, /were changed/);
    await assertCharged(args.customer, 0);
  });

  test("wait follows a check", async () => {
    const gate = newGate({ tenant: "acme" });
    const args = { customer: unique(), amount: 600 };
    const held = await gate.check({ kind: "tool_call", tool: "stripe.refund", args });
    assert.equal((await gate.wait(held, { waitMs: 0 })).verdict, "pending");
    await approve(held);
    assert.equal((await gate.wait(held)).allowed, true);
  });
});

describe("masks", () => {
  test("the function gets masked arguments, and the rest keep their identity", async () => {
    const given = { to: ["ann@corp.io"], when: new Date(0), big: 5n };
    let got = given;
    await newGate().tool("lookup", (args: typeof given) => {
      got = args;
    })(given);
    assert.deepEqual([got, given.to], [{ ...given, to: ["[email]"] }, ["ann@corp.io"]]);
    assert.equal(got.when, given.when);
  });

  test("an approved call is masked too", async () => {
    const notes: unknown[] = [];
    const refund = newGate().tool("stripe.refund", ({ note }) => notes.push(note));
    await refund({ customer: unique(), amount: 600, note: "ann@corp.io" }, { onHeld: approve });
    assert.deepEqual(notes, ["[email]"]);
  });

  test("a result keeps its form", async () => {
    const shapes = (text: string) => [
      text,
      { [text]: 1, other: 2 },
      new Map([[7, text]]),
      new Set([text]),
      Buffer.from(text),
      JSON.parse(`{"__proto__": "${text}"}`),
    ];
    assert.deepEqual(await Promise.all(shapes("ann@corp.io").map(returning)), shapes("[email]"));
  });

  test("a result that is too long to read is not let through unmasked", async () => {
    for (const words of [1e6, 3e6]) {
      await thrown(returning(`${"a ".repeat(words)}ann@corp.io`), Blocked);
    }
  });

  test("an error is masked, and nothing of the original is left", async () => {
    const error = await thrown(throwing(new TypeError("no user ann@corp.io")), Error);
    assert.equal(String(error), "TypeError: no user [email]");
    assert.doesNotMatch(inspect(error), /ann@/);
  });

  test("a value that can't hold its mask is blocked", async () => {
    const link = new URL("https://corp.io/users?to=ann@corp.io");
    const lookup = newGate().tool("lookup", () => assert.fail("it ran"));
    assert.match((await thrown(lookup({ link }), Blocked)).message, /can't be applied/);
    assert.equal((await thrown(returning(link), Blocked)).ran, true);
  });
});

describe("bad input", () => {
  const circular: Record<string, unknown> = {};
  circular.self = circular;
  const unreadable: [object, RegExp][] = [
    [{ amount: Number.NaN }, /NaN has no JSON form/],
    [{ amount: Infinity }, /Infinity has no JSON form/],
    [{ amount: () => 1 }, /a function has no JSON form/],
    [{ file: new Blob([]) }, /Blob has no JSON form/],
    [circular, /circular/],
    [JSON.parse(`${'{"a":'.repeat(5000)}1${"}".repeat(5000)}`), /nested/],
    [{ text: "a".repeat(2e6) }, /limit of 1 MB/],
    [{ text: "a".repeat(5e6) }, /event is over the limit/],
    [["cus_9", 75], /args/],
  ];
  for (const [args, cause] of unreadable) {
    test(`arguments are refused with ${cause}`, async () => {
      const lookup = newGate().tool<never, object>("lookup", () => assert.fail("it ran"));
      const error = await thrown(lookup(args), Blocked);
      assert.match(error.message, cause);
      assert.equal(ruleOf(error), "invalid-event");
    });
  }

  test("rules read a bigint, and a class's getters", async () => {
    class Refund {
      customer = unique();
      get amount() {
        return 600n;
      }
    }
    const refund = newGate().tool("stripe.refund", (_: Refund) => assert.fail("it ran"));
    await thrown(refund(new Refund(), { waitMs: 0 }), Held);
  });

  test("a call needs a conversation", async () => {
    const { refund } = newRefund(newGate({ conversation: undefined }));
    assert.match((await thrown(refund(1), Blocked)).message, /conversation/);
  });

  test("a token speaks only for its agents", async () => {
    const { refund, paid } = newRefund(newGate({ token: async () => `${service.narrow}\n` }));
    await refund(1);
    assert.equal(ruleOf(await thrown(refund(2, { agent: "boss" }), Blocked)), "forbidden");
    assert.deepEqual(paid, [1]);
  });

  test("a bad token blocks, and is not quoted", async () => {
    for (const token of ["hunter2", "hunter2\nx", () => Promise.reject(new Error("hunter2"))]) {
      const error = await thrown(newRefund(newGate({ token })).refund(1), Undecided);
      assert.match(error.message, /token/);
      assert.doesNotMatch(inspect(error), /hunter2/);
    }
    assert.ok(!inspect(newGate(), { depth: null }).includes(service.token));
  });

  test("bad options are named", () => {
    for (const url of ["", "localhost:8080", "http://a:b@localhost", "http://localhost?x"]) {
      assert.throws(() => newGate({ url }), /`url`/);
    }
    assert.throws(() => new Gate({ url: service.url, token: "" }), /`token`/);
    assert.throws(() => newGate({ waitMs: Number.NaN }), /waitMs/);
    assert.throws(() => newGate({ timeoutMs: 0 }), /timeoutMs/);
  });
});
