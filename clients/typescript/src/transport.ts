// HTTP transport: one POST to the service, and what its failure says about the request's fate.

import { isRecord } from "./json.ts";

export interface Connection {
  /** The service's address. By default, the variable NORMSTREAM_SERVICE. */
  url?: string | undefined;
  /** A function is asked at each request. By default, the variable NORMSTREAM_TOKEN. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** In place of the global `fetch`, for a proxy or a private certificate authority. */
  fetch?: typeof fetch | undefined;
}

/** No answer came from the service itself. */
export class Unreachable extends Error {
  readonly mayHaveArrived: boolean;

  constructor(message: string, mayHaveArrived: boolean) {
    super(message);
    this.mayHaveArrived = mayHaveArrived;
  }
}

/** The service's own word on why it has no reply. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, detail: string) {
    super(`the service answered ${status}: ${detail}`);
    this.status = status;
  }
}

type Runtime = { process?: { env?: Record<string, string | undefined> } };
const variable = (name: string) => (globalThis as Runtime).process?.env?.[name];

export class Transport {
  readonly #url: string;
  readonly #token: NonNullable<Connection["token"]>;
  readonly #fetch: Connection["fetch"];

  constructor(connection: Connection) {
    const url = connection.url ?? variable("NORMSTREAM_SERVICE") ?? "";
    const token = connection.token ?? variable("NORMSTREAM_TOKEN");
    if (!/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i.test(url)) {
      throw new TypeError(
        "pass `url`, or set NORMSTREAM_SERVICE, like https://HOST:PORT with no password or query",
      );
    }
    if (!token) {
      throw new TypeError(
        "pass `token`, or set NORMSTREAM_TOKEN; `normstream tokens new` makes one",
      );
    }
    this.#url = new URL(url).href.replace(/\/+$/, "");
    this.#token = token;
    this.#fetch = connection.fetch;
  }

  async post(path: string, body: string, signal: AbortSignal): Promise<object> {
    const authorization = await this.#authorization();
    signal.throwIfAborted();
    const headers = { authorization, "content-type": "application/json" };
    const request: RequestInit = { method: "POST", headers, body, signal, redirect: "manual" };
    let status: number;
    let text: string;
    try {
      const response = await (this.#fetch ?? fetch)(`${this.#url}/v1/${path}`, request);
      [status, text] = [response.status, await response.text()];
    } catch (error) {
      const cause = ((error as Error)?.cause ?? error) as { code?: string; message?: string };
      throw new Unreachable(
        `the service at ${this.#url} can't be reached: ${cause?.message || cause?.code}`,
        cause?.code !== "ECONNREFUSED" && cause?.code !== "ENOTFOUND",
      );
    }
    const reply = parsed(text);
    if (status === 200 && reply) return reply;
    if (typeof reply?.detail === "string") throw new Refusal(status, reply.detail);
    const cause = `${this.#url} answered ${status}, and not as a decision service does`;
    // These are a proxy's words for an instance that is gone.
    throw [502, 503, 504].includes(status) ? new Unreachable(cause, true) : new Error(cause);
  }

  /** Its errors quote nothing, since a model may read them. */
  async #authorization(): Promise<string> {
    const source = this.#token;
    let token: string;
    try {
      token = (typeof source === "function" ? await source() : source).trim();
    } catch {
      throw new Error("getting the token failed");
    }
    if (!/^[!-~]+$/.test(token)) throw new Error("the token has characters that no token has");
    return `Bearer ${token}`;
  }
}

function parsed(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
