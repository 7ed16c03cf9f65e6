import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { inspect } from "node:util";
import { AlreadyReleased, type Decision, Undecided } from "../src/index.ts";
import {
  approve,
  assertCharged,
  listen,
  newGate,
  newRefund,
  nth,
  proxy,
  service,
  thrown,
  unique,
} from "./support.ts";

describe("a network that fails", () => {
  for (const what of ["tool_call", "tool_result"]) {
    for (const fault of ["lose request", "lose reply", 502, 429] as const) {
      test(`${fault} for a ${what}: the call runs once and is charged once`, async (t) => {
        const { url } = await proxy(t, nth(1, what, fault));
        const { refund, paid, customer } = newRefund(newGate({ url }));
        assert.equal(await refund(400), "refunded");
        assert.deepEqual(paid, [400]);
        await assertCharged(customer, 400);
      });
    }
  }

  test("a check whose reply is lost is charged once", async (t) => {
    const { url } = await proxy(t, nth(1, "check", "lose reply"));
    const args = { customer: unique(), amount: 400 };
    assert.ok(
      (await newGate({ url }).check({ kind: "tool_call", tool: "stripe.refund", args })).allowed,
    );
    await assertCharged(args.customer, 400);
  });

  test("a retry does not take over a call that another process is running", async (t) => {
    const { url } = await proxy(t, nth(1, "tool_call", "lose reply"));
    const conversation = unique();
    const { refund, paid, customer } = newRefund(newGate({ url, conversation }));
    const args = { customer, amount: 400 };
    await newGate({ conversation }).admit({
      id: "r1",
      kind: "tool_call",
      tool: "stripe.refund",
      args,
    });
    assert.equal((await thrown(refund(400, { id: "r1" }), AlreadyReleased)).outcome, "unknown");
    assert.deepEqual(paid, []);
    await assertCharged(customer, 400);
  });

  test("if the release of an approved call is lost, nobody is asked again", async (t) => {
    const { url } = await proxy(t, nth(2, "tool_call", "lose reply"));
    const { refund, paid, customer } = newRefund(newGate({ url }));
    const approvals = new Set<unknown>();
    const onHeld = (held: Decision) => approvals.add(held.approval) && approve(held);
    await refund(600, { onHeld });
    assert.deepEqual([paid, approvals.size], [[600], 1]);
    await assertCharged(customer, 600);
  });

  test("a call that gets no reply in time is refunded, and may be tried again", async (t) => {
    const { url } = await proxy(t, nth(1, "tool_call", "hold reply"));
    const { refund, paid, customer } = newRefund(newGate({ url, timeoutMs: 1500 }));
    assert.match((await thrown(refund(400, { id: "r1" }), Undecided)).message, /no reply in 1.5 s/);
    await refund(400, { id: "r1" });
    assert.deepEqual(paid, [400]);
    await assertCharged(customer, 400);
  });

  test("a result that can't be checked is withheld, but not lost", async (t) => {
    const { url } = await proxy(t, nth(1, "tool_result", 500));
    const error = await thrown(newRefund(newGate({ url })).refund(1), Undecided);
    assert.deepEqual([error.ran, error.result], [true, "refunded"]);
    assert.doesNotMatch(inspect(error) + JSON.stringify(error), /refunded/);
  });

  test("a service that is not there blocks, with the cause", async (t) => {
    const { url, close } = await listen(t, () => {});
    close();
    const { refund, paid } = newRefund(newGate({ url }));
    assert.match((await thrown(refund(1), Undecided)).message, /can't be reached.*ECONNREFUSED/);
    assert.deepEqual(paid, []);
    assert.equal((await newGate({ url }).check({ kind: "message" })).verdict, "block");
  });

  test("a call and a wait outlast a restart", async (t) => {
    const { url, close, reopen } = await proxy(t, () => undefined);
    const restart = () => {
      close();
      setTimeout(reopen, 300);
    };
    const { refund, paid } = newRefund(newGate({ url }));
    await refund(1);
    restart();
    const onHeld = (held: Decision) => {
      restart();
      approve(held);
    };
    await refund(600, { onHeld });
    assert.deepEqual(paid, [1, 600]);
  });

  const allow = { event: "r1", conversation: "c", verdict: "allow", policy: "p", findings: [] };
  const strangers = [
    "<html>",
    "null",
    "{}",
    { ...allow, event: "r2" },
    { ...allow, verdict: "ok" },
  ];
  for (const reply of strangers.map((each) =>
    typeof each === "string" ? each : JSON.stringify(each),
  )) {
    test(`the reply ${reply} allows nothing`, async (t) => {
      const { url } = await listen(t, (request, response) =>
        response.end(request.url?.includes("cancel") ? "{}" : reply),
      );
      const { refund, paid } = newRefund(newGate({ url, conversation: "c" }));
      await thrown(refund(1, { id: "r1" }), Undecided);
      assert.deepEqual(paid, []);
    });
  }

  test("a redirect is not followed", async (t) => {
    const { url } = await listen(t, (request, response) =>
      request.url?.includes("cancel")
        ? response.end("{}")
        : response.writeHead(307, { location: service.url + request.url }).end(),
    );
    assert.match((await thrown(newRefund(newGate({ url })).refund(1), Undecided)).message, /307/);
  });

  test("a token that never comes blocks", async () => {
    const gate = newGate({ token: () => new Promise(() => {}), timeoutMs: 20 });
    assert.equal((await gate.check({ kind: "tool_result" })).verdict, "block");
  });
});
