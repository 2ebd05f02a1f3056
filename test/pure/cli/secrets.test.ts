import { expect, test } from "vitest";
import { readSecrets } from "../../../cli/secrets.ts";
import { writeScratchFile } from "../../support/topology.ts";

const readContent = (content, userNames?) =>
  readSecrets(writeScratchFile(content, "secrets.json"), userNames);

test("a byte-order mark, CRLF and non-ASCII text are read exactly", () => {
  expect(readContent('\uFEFF{\r\n"passwords": {"billing": "café #1"}}').passwords).toEqual({
    billing: "café #1",
  });
});

test.each([
  ["Latin-1", Buffer.from('{"passwords": {"billing": "p4ssé"}}', "latin1"), /not UTF-8/],
  ["a trailing comma", '{"passwords": {\n"billing": "p4ss",\n}}', /secrets\.json:3: .*remove the comma/],
  ["a missing comma", '{"passwords": {\n"a": "p4ss"\n"b": "p4ss"}}', /secrets\.json:3: is not valid JSON/],
  ["an unquoted password", '{"passwords": {"billing": *p4ss}}', /is not valid JSON: .*double quotes/],
  ["a Markdown fence", '```json\n{"passwords": {"a": "p4ss"}}\n```', /secrets\.json:1: .*starts on line 2/],
  ["an empty file", "\n", /the file is empty/],
  ["a duplicate user", '{"passwords": {"a": "p4ss",\n"a": "p4ss2"}}', /secrets\.json:2: .*duplicate/],
  ["a hash that is not base64", '{\n"passwordHashes": {"a": "sha256:p4ss_"}}', /secrets\.json:2: .*base64/],
  ["an unknown section", '{\n"pasword": {"a": "p4ss"}}', /secrets\.json:2: .*Did you mean "passwords"/s],
  [
    "an unknown user",
    '{"passwords": {\n"biling": "p4ss"}}',
    /secrets\.json:2: .*not a user.*Did you mean "billing"/s,
  ],
])("%s is an error that names the cause and not the secret", (_, content, expectedMessage) => {
  expect(() => readContent(content, ["billing"])).toThrow(expectedMessage);
  expect(() => readContent(content, ["billing"])).not.toThrow(/p4ss/);
});

test("the administrator need not be in the topology", () => {
  expect(readContent('{"passwords": {"admin": "p4ss"}}', []).passwords).toEqual({ admin: "p4ss" });
});
