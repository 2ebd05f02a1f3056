import { expect, test } from "vitest";
import { buildErlangScript, getModuleSources } from "../../../../live/client/erlang.ts";

test("a string variable is bound as bytes, so that it cannot be parsed as code", () => {
  const script = buildErlangScript("load", { Name: '">>,é', Count: 5 });
  expect(script).toMatch(/^Name = <<34,62,62,44,195,169>>,\nCount = 5,\n/);
});

test("an unknown script is an error", () => {
  expect(() => buildErlangScript("absent")).toThrow("plugin/eval/absent.erl does not exist.");
});

test("the connect script can be passed on one line, in single quotes", () => {
  expect(buildErlangScript("connect")).not.toMatch(/['%]/);
});

test("no module passes a broker function as separate atoms, which the probe cannot find", () => {
  const code = getModuleSources()
    .join("\n")
    .replace(/^\s*%.*$/gm, "");
  // An atom that is followed by an atom and a list has the form Module, Function, Arguments.
  const modules = code.matchAll(/\b([a-z]\w*),\s*[a-z]\w*,\s*\[/g).map(([, module]) => module);
  expect(new Set(modules)).toEqual(new Set(["erlang"]));
});
