// Code generation: writes src/wire.ts from the service's OpenAPI description, or checks it.

import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const source = new URL("../../../docs/schemas/openapi.json", import.meta.url);
const target = new URL("../src/wire.ts", import.meta.url);

const { components } = JSON.parse(readFileSync(source, "utf8"), (_, schema) => {
  // The generator would take a schema with no type for an object, but it allows any value.
  const isAnyValue = (each) =>
    Object.keys(each).every((key) => /^(default|description)$/.test(key));
  for (const field of Object.values(schema?.type === "object" ? (schema.properties ?? {}) : {})) {
    if (isAnyValue(field)) field.tsType = "unknown";
  }
  return schema;
});
const anyOf = ["Event", "Decision", "Problem"].map((name) => ({
  $ref: `#/components/schemas/${name}`,
}));
const types = await compile({ anyOf, components }, "Wire", {
  additionalProperties: false,
  bannerComment: "// Generated from docs/schemas/openapi.json by `npm run generate`. Do not edit.",
});

if (!process.argv.includes("--check")) {
  writeFileSync(target, types);
} else if (readFileSync(target, "utf8") !== types) {
  console.error("src/wire.ts is out of date: run `npm run generate` in clients/typescript");
  process.exitCode = 1;
}
