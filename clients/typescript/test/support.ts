// Test support: the real service, a person who answers requests, and a network that fails.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after, type TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { type Blocked, type Decision, Gate, type GateOptions } from "../src/index.ts";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const python = spawn(
  process.env.PYTHON ?? path("../../../.venv/bin/python"),
  ["-m", "tests.typescript.service_for_node", path("policy.yaml")],
  { cwd: path("../../.."), stdio: ["pipe", "pipe", "inherit"] },
);
const lines = createInterface(python.stdout)[Symbol.asyncIterator]();
const nextLine = async () => JSON.parse((await lines.next()).value);
after(() => python.stdin.end());

export const service: { url: string; token: string; narrow: string } = await nextLine();

export function operator(...call: string[]): Promise<string[]> {
  python.stdin.write(`${JSON.stringify(call)}\n`);
  return nextLine();
}

export const approve = (held: Decision) => operator("approve", held.approval ?? "");

let names = 0;
export const unique = () => `name-${++names}`;

/** A gate with a conversation of its own. */
export function newGate(options: GateOptions = {}): Gate {
  const { url, token } = service;
  return new Gate({ url, token, agent: "support", conversation: unique(), ...options });
}

/** A refund for a customer of its own, who may get 1,000 in all. `paid` has what it ran with. */
export function newRefund(gate = newGate()) {
  const customer = unique();
  const paid: number[] = [];
  const guarded = gate.tool("stripe.refund", ({ amount }: { customer: string; amount: number }) => {
    paid.push(amount);
    return "refunded";
  });
  const refund = (amount: number, options?: Parameters<typeof guarded>[1]) =>
    guarded({ customer, amount }, options);
  return { refund, paid, customer };
}

/** Fails unless exactly this much of the customer's 1,000 is used. It uses up the rest. */
export async function assertCharged(customer: string, used: number) {
  const gate = newGate();
  const isAllowed = async (amount: number) =>
    (await gate.check({ kind: "tool_call", tool: "stripe.refund", args: { customer, amount } }))
      .allowed;
  const half = (1000 - used) / 2;
  assert.deepEqual(
    [await isAllowed(half), await isAllowed(half), await isAllowed(1)],
    [true, true, false],
  );
}

export async function thrown<Kind extends Error = Blocked>(
  work: Promise<unknown>,
  kind: new (...args: never[]) => Kind,
): Promise<Kind> {
  const error = await work.then(
    () => assert.fail("nothing was thrown"),
    (caught: Kind) => caught,
  );
  assert.equal(error.constructor, kind, String(error));
  return error;
}

export async function listen(t: TestContext, listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  t.after(close);
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, close, reopen: () => server.listen(port, "127.0.0.1") };
}

export type Fault = "lose request" | "lose reply" | "hold reply" | number | undefined;

/** A reverse proxy before the service. `fault` picks each request's fate; a number is a status. */
export function proxy(t: TestContext, fault: (path: string, body: string) => Fault) {
  return listen(t, async (request, response) => {
    const body = await text(request);
    const fate = fault(request.url ?? "", body);
    if (fate === "lose request") return response.destroy();
    if (fate === 429) return response.writeHead(429).end('{"status": 429, "detail": "slow down"}');
    const headers = { authorization: request.headers.authorization ?? "" };
    const reply = await fetch(service.url + request.url, { method: "POST", headers, body });
    const content = await reply.text();
    if (fate === "lose reply") response.destroy();
    else if (typeof fate === "number") response.writeHead(fate).end("<h1>Bad gateway</h1>");
    else if (fate !== "hold reply") response.writeHead(reply.status).end(content);
  });
}

/** Gives `fate` to the nth request whose path or body has `word`. */
export function nth(n: number, word: string, fate: Fault) {
  let seen = 0;
  return (path: string, body: string) =>
    (path + body).includes(word) && ++seen === n ? fate : undefined;
}
