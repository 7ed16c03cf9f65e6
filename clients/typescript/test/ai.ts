import assert from "node:assert/strict";
import { describe, test } from "node:test";
import * as ai7 from "ai";
import { convertArrayToReadableStream, MockLanguageModelV3 } from "ai/test";
import * as ai6 from "ai6";
import { z } from "zod";
import { guardTools } from "../src/ai.ts";
import { Blocked } from "../src/index.ts";
import { approve, assertCharged, newGate, operator, thrown, unique } from "./support.ts";

type Call = [toolName: string, input: unknown, id?: string];

/** A model that makes these calls, a turn at a time, and then stops. */
function scripted(...turns: Call[][]) {
  const usage = {
    inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 1, text: 1, reasoning: 0 },
  };
  let prompt: readonly { role: string; content: unknown }[] = [];
  const next = (options: { prompt: typeof prompt }) => {
    prompt = options.prompt;
    const content = (turns.shift() ?? []).map(([toolName, input, toolCallId = unique()]) => ({
      type: "tool-call" as const,
      toolName,
      toolCallId,
      input: JSON.stringify(input),
    }));
    const unified = content.length ? ("tool-calls" as const) : ("stop" as const);
    return { content, finishReason: { unified, raw: undefined }, usage, warnings: [] };
  };
  const model = new MockLanguageModelV3({
    doGenerate: async (options) => next(options),
    doStream: async (options) => {
      const { content, finishReason } = next(options);
      const finish = { type: "finish" as const, finishReason, usage };
      return { stream: convertArrayToReadableStream([...content, finish]) };
    },
  });
  /** What the model was shown of each call. */
  const shown = () =>
    prompt
      .filter(({ role }) => role === "tool")
      .flatMap(({ content }) => content as { output: { value: unknown } }[])
      .map(({ output }) => output.value);
  return { model, shown };
}

const names = { refund: "stripe.refund" };
const refundInput = z.object({ customer: z.string(), amount: z.number() });

for (const [version, sdk] of [
  [7, ai7],
  [6, ai6 as unknown as typeof ai7],
] as const) {
  const { generateText, streamText, tool } = sdk;
  const run = { prompt: "Help me.", stopWhen: sdk.stepCountIs(9) };

  const shop = () => {
    const paid: number[] = [];
    const customer = unique();
    const execute = ({ amount }: { amount: number }) => `refund ${paid.push(amount)}`;
    const call = (amount: number, id?: string): Call => ["refund", { customer, amount }, id];
    return { paid, customer, call, tools: { refund: tool({ inputSchema: refundInput, execute }) } };
  };
  const lookup = (execute: (input: { q?: string }) => unknown) => ({
    lookup: tool({ inputSchema: z.object({ q: z.string().optional() }), execute }),
  });
  /** Each result that the application's stream gets. */
  const streamed = async (tools: ai7.ToolSet, model: MockLanguageModelV3) => {
    const outputs = [];
    for await (const part of streamText({ ...run, model, tools }).fullStream) {
      if (part.type === "tool-result") outputs.push(part.output);
      if (part.type === "error") throw part.error;
    }
    return outputs;
  };

  describe(`AI SDK ${version}`, () => {
    test("a blocked call does not run, and the model reads why and goes on", async () => {
      const { paid, call, tools } = shop();
      const { model, shown } = scripted([call(500), call(400)], [call(300)], [call(100)]);
      const { steps } = await generateText({
        ...run,
        model,
        tools: guardTools(newGate(), tools, { names }),
      });
      assert.deepEqual(paid.sort(), [100, 400, 500]);
      assert.match(String(shown()[2]), /normstream refused this: .*1,?200/);
      assert.ok(
        steps[1]?.content.some(
          (part) => part.type === "tool-error" && part.error instanceof Blocked,
        ),
      );
    });

    test("arguments, results and errors are masked or withheld", async () => {
      const asked: unknown[] = [];
      const tools = lookup(({ q }) => {
        asked.push(q);
        if (q === "fail") throw new Error("no user bob@corp.io");
        return q === "secret" ? "TOP-SECRET plans" : { owner: "bob@corp.io" };
      });
      const turns = ["ann@corp.io", "fail", "secret"].map((q): Call[] => [["lookup", { q }]]);
      const { model, shown } = scripted(...turns);
      await generateText({ ...run, model, tools: guardTools(newGate(), tools) });
      assert.equal(asked[0], "[email]");
      assert.deepEqual(shown()[0], { owner: "[email]" });
      assert.match(String(shown()[1]), /no user \[email\]/);
      assert.match(String(shown()[2]), /its result is withheld/);
      assert.doesNotMatch(JSON.stringify(shown()), /bob@|plans/);
    });

    test("a held call waits for its approval, in a stream too", async () => {
      const { call, tools } = shop();
      const guarded = guardTools(newGate(), tools, { names, onHeld: approve });
      assert.deepEqual(await streamed(guarded, scripted([call(600)]).model), ["refund 1"]);
    });

    test("aborting the run withdraws a held call", async () => {
      const { paid, customer, call, tools } = shop();
      const before = await operator("approvals");
      const controller = new AbortController();
      const guarded = guardTools(newGate(), tools, { names, onHeld: () => controller.abort() });
      const { model } = scripted([call(600)]);
      await Promise.allSettled([
        generateText({ ...run, model, tools: guarded, abortSignal: controller.signal }),
      ]);
      assert.deepEqual(
        [controller.signal.aborted, paid, await operator("approvals")],
        [true, [], before],
      );
      await assertCharged(customer, 0);
    });

    async function* progress() {
      yield "asking ann@corp.io";
      yield "found bob@corp.io";
    }
    for (const [form, execute] of Object.entries({
      generator: progress,
      wrapper: () => progress(),
    })) {
      test(`of a streaming ${form}, only the checked result gets out`, async () => {
        const { model, shown } = scripted([["lookup", {}]]);
        assert.deepEqual(await streamed(guardTools(newGate(), lookup(execute)), model), [
          "found [email]",
        ]);
        assert.deepEqual(shown(), ["found [email]"]);
      });
    }

    test("with streamUnchecked the application gets previews, and the model the checked result", async () => {
      const { model, shown } = scripted([["lookup", {}]]);
      const tools = guardTools(newGate(), lookup(progress), { streamUnchecked: true });
      const outputs = await streamed(tools, model);
      assert.deepEqual([outputs[0], outputs.at(-1)], ["asking ann@corp.io", "found [email]"]);
      assert.deepEqual(shown(), ["found [email]"]);
    });

    for (const streamUnchecked of [false, true]) {
      test(`a streaming tool is blocked, or fails, with streamUnchecked ${streamUnchecked}`, async () => {
        let starts = 0;
        const tools = lookup(async function* () {
          yield ++starts;
          throw new Error("lost ann@corp.io");
        });
        const { model, shown } = scripted([["lookup", { q: "TOP-SECRET" }]], [["lookup", {}]]);
        await streamed(guardTools(newGate(), tools, { streamUnchecked }), model);
        assert.equal(starts, 1);
        assert.match(shown().join("|"), /refused.*\|.*lost \[email\]/);
      });
    }

    test("a run that is replayed runs nothing twice, unless its ids are ignored", async () => {
      const { paid, call, tools } = shop();
      const gate = newGate();
      const replay = async (generateIds: boolean) => {
        const { model, shown } = scripted([call(10, "call_1")]);
        await generateText({
          ...run,
          model,
          tools: guardTools(gate, tools, { names, generateIds }),
        });
        return String(shown()[0]);
      };
      assert.equal(await replay(false), "refund 1");
      assert.match(await replay(false), /already released \(outcome: ok\)/);
      await replay(true);
      assert.deepEqual(paid, [10, 10]);
    });

    test("a provider may use one id in each turn", async () => {
      const { paid, call, tools } = shop();
      const { model } = scripted([call(1, "call_0")], [call(2, "call_0")], [call(2, "call_0")]);
      await generateText({ ...run, model, tools: guardTools(newGate(), tools, { names }) });
      assert.deepEqual(paid, [1, 2, 2]);
    });

    test("one agent serves many conversations, each from its run's context", async () => {
      const { paid, call, tools } = shop();
      const guarded = guardTools(newGate(), tools, {
        names,
        scope: (execution) => (execution.context ?? execution.experimental_context) as object,
      });
      const [open, halted] = [unique(), unique()];
      await operator("halt", halted);
      for (const [amount, conversation] of [open, halted].entries()) {
        const context = {
          toolsContext: { refund: { conversation } },
          experimental_context: { conversation },
        };
        const { model } = scripted([call(amount)]);
        const agent = new sdk.ToolLoopAgent({ model, tools: guarded, ...(context as object) });
        await agent.generate({ prompt: "Help me." });
      }
      assert.deepEqual(paid, [0]);
    });

    test("the SDK's own approval does not stand in for the gate's", async () => {
      const { paid, call, tools } = shop();
      const asking = { refund: { ...tools.refund, needsApproval: true } };
      const guarded = guardTools(newGate(), asking, { names, waitMs: 0 });
      const { model, shown } = scripted([call(600)]);
      const first = await generateText({ ...run, model, tools: guarded });
      const request = first.content.find((part) => part.type === "tool-approval-request");
      const answer = {
        type: "tool-approval-response",
        approvalId: request?.approvalId ?? "",
        approved: true,
      } as const;
      const messages = [...first.response.messages, { role: "tool" as const, content: [answer] }];
      await generateText({ model, tools: guarded, messages });
      assert.deepEqual(paid, []);
      assert.match(String(shown()[0]), /waiting for approval/);
    });

    test("a dynamic tool's input may be any value", async () => {
      const got: unknown[] = [];
      const lookup = sdk.dynamicTool({
        inputSchema: z.array(z.string()),
        execute: (input) => got.push(input),
      });
      const { model } = scripted([["lookup", ["ann@corp.io"]]]);
      await generateText({ ...run, model, tools: guardTools(newGate(), { lookup }) });
      assert.deepEqual(got, [["[email]"]]);
    });

    test("a tool that the gate can't stop must be named, and a name must exist", () => {
      const tools = { ask: tool({ inputSchema: z.object({}), outputSchema: z.string() }) };
      assert.throws(() => guardTools(newGate(), tools), /ask has no `execute`/);
      assert.equal(guardTools(newGate(), tools, { unguarded: ["ask"] }).ask, tools.ask);
      // @ts-expect-error The type checker knows the tools' names too.
      assert.throws(() => guardTools(newGate(), tools, { names }), /no tool named refund/);
    });
  });
}

test("a tool that calls other tools is guarded once the SDK has bound it", async () => {
  const inputSchema = z.object({});
  const bound = ai7.tool({ inputSchema, execute: (): string => assert.fail("it ran") });
  const code = Object.defineProperty({ ...bound }, "experimental_toolCaller", {
    value: { type: "local", bind: () => bound },
  });
  const tools = guardTools(newGate(), { code, lookup: bound });
  const { model, shown } = scripted([["code", {}]]);
  const experimental_toolCallers = { lookup: ["code"] } as object;
  await ai7.generateText({
    model,
    tools,
    prompt: "Go.",
    stopWhen: ai7.stepCountIs(2),
    experimental_toolCallers,
  });
  assert.match(String(shown()[0]), /refused/);
  assert.ok("experimental_toolCaller" in tools.code);
});

test("the tools of version 6 keep their types", async () => {
  const lookup = ai6.tool({ inputSchema: z.object({}), execute: () => "TOP-SECRET" });
  const tools: { lookup: typeof lookup } = guardTools(newGate(), { lookup });
  await thrown(
    Promise.resolve(tools.lookup.execute?.({}, { toolCallId: "a", messages: [] })),
    Blocked,
  );
});
