import { readdirSync, readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { generateFiles } from "../../scripts/reference.ts";

const readProjectFile = (file: string) => readFileSync(new URL(`../../${file}`, import.meta.url), "utf8");
const compileSchema = (file: string) =>
  new Ajv({ strict: false, validateFormats: false }).compile(JSON.parse(readProjectFile(file)));

test.for(generateFiles(readProjectFile))("%s is what `node scripts/generate.js` writes", ([file, text]) => {
  expect(readProjectFile(file)).toBe(text);
});

test("the topology schema takes the shipped files and overrides, and refuses mistakes", () => {
  const isValid = compileSchema("schema/topology.json");
  for (const file of readdirSync(new URL("../../config/topologies", import.meta.url))) {
    expect(isValid(load(readProjectFile(`config/topologies/${file}`))), file).toBe(true);
  }
  const isValidQueue = (q: unknown) =>
    isValid({ "x-anchors": {}, vhosts: { v: { queues: { q }, policies: { p: { priority: 2 } } } } });
  expect([null, { ttl: null }, { type: "classic", maxBytes: "1 GB" }].map(isValidQueue)).toEqual([
    true,
    true,
    true,
  ]);
  expect([{ maxLenght: 1 }, { ttl: 5 }, { type: "lazy" }, { bindings: [{}] }].map(isValidQueue)).toEqual([
    false,
    false,
    false,
    false,
  ]);
});

test("the stack schema takes secrets and other tools' keys, and refuses mistakes", () => {
  const isValid = compileSchema("schema/stack.json");
  const config = {
    "warren:topology": ["a.yaml"],
    "warren:passwords": { a: { secure: "v1:abc" } },
    "aws:region": "x",
  };
  expect(isValid({ encryptionsalt: "v1", config })).toBe(true);
  expect(isValid({ config: { ...config, "warren:broker": { nodes: 2 } } })).toBe(false);
});
