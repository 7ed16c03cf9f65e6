// Serialization: the JSON that a policy reads in place of a value, and the way back from a mask.
//
// JSON.stringify alone would hide things from the policy: it makes NaN null and a Map empty.

type Fields = Record<string, unknown>;

const MAX_DEPTH = 64;

export function isRecord(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * A copy of `value` as JSON data. It throws a TypeError for what a policy could not read.
 *
 * A result has already happened, so if `lenient`, what holds no hidden content becomes text.
 */
export function toJson(value: unknown, lenient = false, parents: object[] = []): unknown {
  const standIn = (text: string) => {
    if (lenient) return text;
    throw new TypeError(`${text} has no JSON form`);
  };
  switch (typeof value) {
    case "string":
      return lenient ? value.toWellFormed() : value;
    case "number":
      return Number.isFinite(value) ? value : standIn(String(value));
    case "bigint":
      return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    case "function":
    case "symbol":
      return standIn(`a ${typeof value}`);
  }
  if (typeof value !== "object" || value === null) return value ?? null;
  // A stand-in would not do: the paths through a graph with cycles can be too many to list.
  if (parents.includes(value)) throw new TypeError("a circular reference has no JSON form");
  if (parents.length > MAX_DEPTH) throw new TypeError(`it is nested over ${MAX_DEPTH} levels deep`);

  const path = [...parents, value];
  const inner = (item: unknown) => toJson(item, lenient, path);
  if (value instanceof Uint8Array || value instanceof ArrayBuffer) {
    return new TextDecoder().decode(value);
  }
  if ("toJSON" in value && typeof value.toJSON === "function") {
    const plain = value.toJSON();
    if (plain !== value) return inner(plain);
  }
  if (Array.isArray(value) || value instanceof Set || isTypedArray(value)) {
    return Array.from(value as Iterable<unknown>, inner);
  }
  // A function can read its argument's getters, but a model is not shown a result's.
  const fields = lenient ? entriesOf(value) : [...entriesOf(value), ...gettersOf(value)];
  const entries = fields.filter(([, item]) => item !== undefined);
  return Object.fromEntries(entries.map(([key, item]) => [inner(key), inner(item)]));
}

function isTypedArray(value: object): boolean {
  return ArrayBuffer.isView(value) && Symbol.iterator in value;
}

function entriesOf(value: object): [string, unknown][] {
  if (value instanceof Map || value instanceof Headers) {
    const entries = Array.from(value, ([key, item]): [string, unknown] => [String(key), item]);
    if (new Set(entries.map(([key]) => key)).size === entries.length) return entries;
    throw new TypeError("a Map has keys that are the same as text");
  }
  if (value instanceof Error) {
    const { name, message, cause } = value;
    return Object.entries({ ...value, name, message, cause });
  }
  // Streams, promises, responses and the like hold content that their fields don't show.
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") throw new TypeError(`a value of type ${kind} has no JSON form`);
  if (Symbol.asyncIterator in value) throw new TypeError("a stream has no JSON form");
  return Object.entries(value);
}

function gettersOf(value: object): [string, unknown][] {
  const entries: [string, unknown][] = [];
  let prototype = value instanceof Map ? null : Object.getPrototypeOf(value);
  // The last prototype is Object's, in whichever realm.
  for (
    ;
    prototype && Object.getPrototypeOf(prototype);
    prototype = Object.getPrototypeOf(prototype)
  ) {
    for (const [key, { get }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (get) entries.push([key, (value as Fields)[key]]);
    }
  }
  return entries;
}

/** Whether two JSON values are equal, in whatever order their keys come. */
export function isSame(a: unknown, b: unknown): boolean {
  if (typeof a !== "object" || typeof b !== "object" || !a || !b) return a === b;
  const keys = Object.keys(a);
  return (
    Array.isArray(a) === Array.isArray(b) &&
    keys.length === Object.keys(b).length &&
    keys.every((key) => Object.hasOwn(b, key) && isSame((a as Fields)[key], (b as Fields)[key]))
  );
}

/**
 * A copy of `value` whose JSON form is `masked`. Parts that didn't change are the same objects.
 *
 * It throws if the mask falls on something that can't be made from text, such as a URL.
 */
export function withMask(value: unknown, masked: unknown): unknown {
  if (isSame(toJson(value, true), masked)) return value;
  if (typeof value !== "object" || value === null) return masked;
  if (value instanceof Uint8Array && typeof masked === "string") {
    return (value.constructor as Uint8ArrayConstructor).from(new TextEncoder().encode(masked));
  }
  if (typeof masked !== "object" || masked === null) throw new TypeError("it can't be masked");
  if ("toJSON" in value) return masked;
  if (Array.isArray(masked)) {
    const items = Array.from(value as Iterable<unknown>);
    const copy = masked.map((item, index) => withMask(items[index], item));
    return value instanceof Set ? new Set(copy) : copy;
  }
  const originals = new Map(entriesOf(value));
  const entries = Object.entries(masked).map(
    ([key, item]) => [key, originals.has(key) ? withMask(originals.get(key), item) : item] as const,
  );
  if (!(value instanceof Map)) return Object.fromEntries(entries);
  const keys = new Map(Array.from(value.keys(), (key) => [String(key), key]));
  return new Map(entries.map(([key, item]) => [keys.get(key) ?? key, item]));
}
