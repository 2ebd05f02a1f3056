import { expect, test } from "vitest";
import { computeSecretDigests, listChangedSecrets } from "../../../../live/steps/secret-digests.ts";
import { toMarkdown } from "../../../../views/pull-request/markdown.ts";

function buildDigests({ access = {}, generated = {}, ...secrets } = {}) {
  const intent = {
    secrets: { passwords: {}, passwordHashes: {}, uris: { east: "amqp://u:old@east" }, ...secrets },
    generatedPasswords: { billing: "generated", ...generated },
  };
  return [
    computeSecretDigests(
      { owner: "p.s", access: { username: "admin", password: "old", ...access }, intent },
      "key",
    ),
  ];
}

test.for([
  [{}, []],
  [{ generated: { newcomer: "generated" } }, []],
  [{ passwords: { billing: "new" } }, ['password of user "billing"']],
  [{ passwordHashes: { billing: "sha256:new" } }, ['password of user "billing"']],
  [{ access: { password: "new" } }, ['password of user "admin"']],
  [{ access: { tls: { key: "new" } } }, ["TLS settings of Warren's connection"]],
  [{ uris: { east: "amqp://u:new@east" } }, ['URI "east"']],
])("the changes to and from %j", ([change, expected]) => {
  expect(listChangedSecrets(buildDigests(), buildDigests(change))).toEqual(expected);
  expect(listChangedSecrets(buildDigests(change), buildDigests())).toEqual(expected);
});

test("a first update changes no secret", () => {
  expect(listChangedSecrets([], buildDigests())).toEqual([]);
});

test("a preview whose only change is a secret lists it", () => {
  const plan = { changes: [], refusals: [], notes: [], unfinished: [] };
  expect(toMarkdown([{ stack: "prod", findings: [], resources: [], plan, secrets: ['URI "east"'] }])).toBe(
    '### prod: 1 secret change\n\n**1 secret change**\n\n- change the URI `"east"`',
  );
});
