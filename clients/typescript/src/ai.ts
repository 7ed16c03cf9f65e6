// An adapter for the Vercel AI SDK. It goes by the shape of the SDK's tools, and imports none of it.

import type { Gate } from "./gate.ts";
import { isRecord } from "./json.ts";
import { merge, type Scope } from "./scope.ts";

/** What the SDK passes to a tool's `execute`, after its input. */
export interface ToolExecution {
  toolCallId: string;
  messages?: readonly { role: string; content: unknown }[];
  abortSignal?: AbortSignal | undefined;
  /** The tool's entry in `toolsContext`, in version 7 of the SDK. */
  context?: unknown;
  /** The run's context, in version 6. */
  experimental_context?: unknown;
}

export interface GuardOptions<Name extends string = string> extends Omit<Scope, "signal"> {
  /** Settings for one call, such as its conversation, for tools that serve many runs. */
  scope?: (execution: ToolExecution) => Omit<Scope, "signal">;
  /** The policy's names for tools, where they differ. Providers allow no dots in a name. */
  names?: Partial<Record<Name, string>>;
  /** Tools to leave as they are. One with no `execute` must be listed, since no gate can stop it. */
  unguarded?: readonly Name[];
  /** Pass on a streaming tool's preliminary results, which the policy does not see. */
  streamUnchecked?: boolean;
  /** Ignore the provider's call ids, if it gives the same ones in different runs. */
  generateIds?: boolean;
}

interface Tool {
  execute?: (input: unknown, execution: ToolExecution) => unknown;
  experimental_toolCaller?: { bind?: (tools: unknown) => Tool };
}

type Preview = (output: unknown) => void;

/** Copies of the tools that ask the gate first. The model reads a refusal as the tool's error. */
export function guardTools<Tools extends Record<string, object>>(
  gate: Gate,
  tools: Tools,
  options: GuardOptions<NoInfer<keyof Tools & string>> = {},
): Tools {
  const { unguarded = [], names = {} } = options as GuardOptions;
  for (const key of [...unguarded, ...Object.keys(names)]) {
    if (!Object.hasOwn(tools, key)) throw new TypeError(`there is no tool named ${key}`);
  }
  const renamed = new Map(Object.entries(names));
  const entries = Object.entries(tools).map(([key, tool]: [string, Tool]) => {
    if (unguarded.includes(key)) return [key, tool];
    if (typeof tool.execute !== "function") {
      throw new TypeError(
        `the tool ${key} has no \`execute\`, so it runs where the gate can't stop it; ` +
          "to accept that, list it in `unguarded`",
      );
    }
    return [key, guardTool(gate, renamed.get(key) ?? key, tool, options)];
  });
  return Object.fromEntries(entries);
}

function guardTool(gate: Gate, name: string, tool: Tool, options: GuardOptions): Tool {
  const run = async (input: unknown, execution: ToolExecution, preview?: Preview) => {
    const isWrapped = !isRecord(input); // `args` is always an object
    const body = (args: Record<string, unknown>) =>
      lastOutput(tool.execute?.(isWrapped ? args.input : args, execution), execution, preview);
    return gate.tool(name, body)(isWrapped ? { input } : input, {
      ...merge(options, options.scope?.(execution)),
      id: options.generateIds ? undefined : callId(execution),
      signal: execution.abortSignal,
    });
  };
  const execute: Tool["execute"] = options.streamUnchecked
    ? (input, execution) => withPreviews((preview) => run(input, execution, preview))
    : (input, execution) => run(input, execution);

  // The SDK keeps some of a tool's settings in properties that a spread would drop.
  const properties: PropertyDescriptorMap = Object.getOwnPropertyDescriptors(tool as object);
  properties.execute = { value: execute, enumerable: true, writable: true, configurable: true };
  const caller = tool.experimental_toolCaller;
  if (caller?.bind) {
    // For a tool that calls other tools, the SDK runs what `bind` returns, and not `execute`.
    const original = caller.bind.bind(caller);
    const bind = (tools: unknown) => guardTool(gate, name, original(tools), options);
    properties.experimental_toolCaller = { value: { ...caller, bind } };
  }
  return Object.create(Object.getPrototypeOf(tool), properties);
}

/** Some providers number their calls afresh in each turn, so earlier uses of an id are counted. */
function callId({ toolCallId, messages = [] }: ToolExecution): string | undefined {
  const earlier = messages
    .flatMap(({ content }) => (Array.isArray(content) ? content : []))
    .filter((part) => part.type === "tool-result" && part.toolCallId === toolCallId).length;
  return earlier ? `${toolCallId}#${earlier + 1}` : toolCallId || undefined;
}

/** A streaming tool's result is the last value that it yields. */
async function lastOutput(result: unknown, execution: ToolExecution, preview?: Preview) {
  if (!(isRecord(result) && Symbol.asyncIterator in result)) return result;
  let last: unknown;
  for await (last of result as AsyncIterable<unknown>) {
    execution.abortSignal?.throwIfAborted();
    preview?.(last);
  }
  return last;
}

/** Yields each preview as it comes, and then the result. */
async function* withPreviews(run: (preview: Preview) => Promise<unknown>): AsyncGenerator<unknown> {
  const previews: unknown[] = [];
  let wake = () => {};
  let hasEnded = false;
  const result = run((output) => {
    previews.push(output);
    wake();
  });
  const end = () => {
    hasEnded = true;
    wake();
  };
  result.then(end, end);
  while (previews.length > 0 || !hasEnded) {
    if (previews.length > 0) yield* previews.splice(0);
    else await new Promise<void>((resolve) => (wake = resolve));
  }
  yield await result;
}
