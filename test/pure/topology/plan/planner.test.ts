import { describe, expect, test } from "vitest";
import { formatObjectLabel } from "../../../../topology/model/identity.ts";
import { getApplySteps, getRemovalBatches } from "../../../../topology/plan/apply-steps.ts";
import { classifyLoginUser } from "../../../../topology/plan/broker-restrictions.ts";
import { parseDiscardConsent } from "../../../../topology/plan/discard.ts";
import {
  getFinalRecord,
  getInterimRecord,
  getTakenOverRecords,
} from "../../../../topology/plan/ownership-updates.ts";
import { hasChanges, isConverged } from "../../../../topology/plan/plan.ts";
import { listDataLossErrors } from "../../../../topology/plan/safety.ts";
import { assertObjectsApplied } from "../../../../topology/plan/verification.ts";
import { hashPassword } from "../../../../topology/rabbitmq/passwords.ts";
import { computeDigest } from "../../../../util/hash.ts";
import {
  buildTopology,
  createClaims,
  formatErrors,
  getAppliedObjects,
  planChange,
  planTopology,
  VHOST,
} from "../../../support/planner.ts";

const EMPTY_VHOST = buildTopology({});
const withJobs = (fields = {}, rest = {}) =>
  buildTopology({ queues: { jobs: { type: "classic", ...fields } }, ...rest });
const createQueue = (name, table = {}) => ({
  kind: "queue",
  vhost: VHOST,
  name,
  type: "classic",
  durable: true,
  autoDelete: false,
  arguments: table,
});
const getLabels = (objects) => objects.map(formatObjectLabel);
const JOBS = 'queue "jobs" in "shop"';
const BACKLOG = { jobs: { messages: 30 } };

describe("hasChanges", () => {
  test("is false for an applied topology", () => {
    expect(isConverged(planChange(withJobs(), withJobs()))).toBe(true);
  });

  test.each([
    ["creation", () => planChange(EMPTY_VHOST, withJobs())],
    ["update", () => planChange(withJobs(), withJobs({ ttl: "1h" }))],
    ["removal", () => planChange(withJobs(), EMPTY_VHOST)],
    [
      "move",
      () =>
        planChange(
          buildTopology({ queues: { old: { type: "classic" }, jobs: { type: "classic" } } }),
          withJobs({}, { retired: { old: { moveTo: "jobs" } } }),
        ),
    ],
    ["adoption", () => planChange(EMPTY_VHOST, withJobs(), { unmanaged: [createQueue("jobs")] })],
    [
      "recovery",
      () => planChange(withJobs(), withJobs(), { observation: { unfinishedOperations: ["a rebuild"] } }),
    ],
  ])("is true for a %s", (_, createPlan) => {
    expect(hasChanges(createPlan())).toBe(true);
  });
});

describe("ownership", () => {
  test("an unmanaged object that differs is refused until it is taken over", () => {
    const unmanaged = [createQueue("jobs", { "x-message-ttl": 5 })];
    const plan = planChange(EMPTY_VHOST, withJobs(), { unmanaged });
    expect(formatErrors(plan)).toEqual([
      `${JOBS}: it was not created by this stack, and differs (x-message-ttl: 5 -> none)`,
    ]);
    expect(isConverged(plan)).toBe(false);
    expect(
      planChange(EMPTY_VHOST, withJobs(), { unmanaged, desiredState: { takeOver: ["jobs"] } }).errors,
    ).toEqual([]);
  });

  test("another stack's object is refused, and leaves its record when it is taken over", () => {
    const unmanaged = [createQueue("jobs"), createQueue("other")];
    const settings = { unmanaged, others: { rival: createClaims(unmanaged) } };
    expect(formatErrors(planChange(EMPTY_VHOST, withJobs(), settings))).toEqual([
      `${JOBS}: it belongs to stack "rival"`,
    ]);
    const plan = planChange(EMPTY_VHOST, withJobs(), { ...settings, desiredState: { takeOver: ["*"] } });
    expect(getTakenOverRecords(plan)).toEqual([["rival", createClaims([createQueue("other")])]]);
  });

  test("retiring a queue that is not the stack's is refused", () => {
    const plan = planChange(EMPTY_VHOST, buildTopology({ retired: { jobs: "discard" } }), {
      unmanaged: [createQueue("jobs")],
    });
    expect(formatErrors(plan)).toEqual([`${JOBS}: it is retired, but is not this stack's alone`]);
  });

  test("a dropped queue that is adopted or shared is released instead of removed", () => {
    const objects = getAppliedObjects(withJobs());
    for (const settings of [
      { own: createClaims([], objects) },
      { others: { rival: createClaims(objects) } },
    ]) {
      const { removals } = planTopology(EMPTY_VHOST, { objects, ...settings });
      expect([removals.remove, getLabels(removals.release)]).toEqual([[], [JOBS]]);
    }
  });

  test("a removed object stays claimed until the run finishes", () => {
    const plan = planChange(withJobs(), EMPTY_VHOST);
    expect([...getInterimRecord(plan).created]).toEqual(['["vhost","shop"]', '["queue","shop","jobs"]']);
    expect([...getFinalRecord(plan, undefined).created]).toEqual(['["vhost","shop"]']);
  });

  test("a generated password that was replaced is never restored", () => {
    const topology = { users: { app: {} } };
    const objects = getAppliedObjects(topology, { desiredState: { generatedPasswords: { app: "first" } } });
    const secrets = { passwords: { app: "second" }, passwordHashes: {}, uris: {} };
    const rotation = planTopology(topology, {
      objects,
      desiredState: { generatedPasswords: { app: "first" }, secrets },
    });
    expect(rotation.superseded).toEqual([computeDigest("first")]);
    const plan = planTopology(topology, {
      objects: rotation.desired,
      own: getFinalRecord(rotation, undefined),
      desiredState: { generatedPasswords: { app: "first" } },
    });
    expect(formatErrors(plan)).toEqual([
      'user "app": it would get back a password that was replaced, and may have leaked',
    ]);
  });

  test("an unmanaged policy is refused only at a priority that shadows the generated ones", () => {
    const planWithPriority = (priority) =>
      planChange(withJobs(), withJobs(), {
        unmanaged: [
          {
            kind: "policy",
            vhost: VHOST,
            name: "all",
            pattern: ".*",
            applyTo: "queues",
            priority,
            definition: { expires: 1 },
          },
        ],
      });
    expect(formatErrors(planWithPriority(1e9))).toEqual([
      `policy "all" in "shop": it is not this stack's, and would shadow Warren's settings on ${JOBS}`,
    ]);
    expect(planWithPriority(1).errors).toEqual([]);
  });
});

describe("removals", () => {
  test.each([
    [{ messages: 1 }, "1 message and 0 consumers"],
    [{ consumers: 2 }, "0 messages and 2 consumers"],
    [{ messages: undefined }, "an unknown number of messages and 0 consumers"],
  ])("a queue with %o is not removed", (jobs, description) => {
    expect(formatErrors(planChange(withJobs(), EMPTY_VHOST, { counts: { jobs } }))).toEqual([
      `${JOBS}: it would be deleted with ${description}`,
    ]);
  });

  test("`discard` permits the removal of a backlog", () => {
    expect(
      planChange(withJobs(), buildTopology({ retired: { jobs: "discard" } }), { counts: BACKLOG }).errors,
    ).toEqual([]);
    const planDestroy = (discard) =>
      planChange(withJobs(), {}, { counts: BACKLOG, options: { destroy: { discard } } });
    expect(planDestroy(true).errors).toEqual([]);
    expect(planDestroy(false).errors).toMatchObject([{ fix: expect.stringContaining("WARREN_DISCARD=all") }]);
  });

  test("destroying a whole broker is refused for a backlog, but not for a broken route", () => {
    const options = { destroy: { discard: false } };
    const withBacklog = planChange(withJobs(), {}, { counts: BACKLOG, options });
    expect(formatErrors({ errors: listDataLossErrors(withBacklog) })).toEqual([
      'queue "jobs" in "shop": it would be deleted with 30 messages and 0 consumers',
    ]);
    const unmanaged = [{ ...createQueue("audit"), arguments: { "x-dead-letter-exchange": "events" } }];
    const withBrokenRoute = planChange(
      buildTopology({ exchanges: { events: {} } }),
      {},
      { unmanaged, options },
    );
    expect(withBrokenRoute.errors).toHaveLength(1);
    expect(listDataLossErrors(withBrokenRoute)).toEqual([]);
  });

  test("a vhost is refused while an unmanaged queue is in use, and released while one exists", () => {
    const unmanaged = [createQueue("jobs")];
    expect(formatErrors(planChange(EMPTY_VHOST, {}, { unmanaged, counts: BACKLOG }))).toEqual([
      'vhost "shop": it would be deleted with 30 messages and 0 consumers',
    ]);
    const { removals } = planChange(EMPTY_VHOST, {}, { unmanaged });
    expect([removals.remove, getLabels(removals.release)]).toEqual([[], ['vhost "shop"']]);
  });

  const binding = {
    kind: "binding",
    vhost: VHOST,
    source: "events",
    destinationType: "queue",
    destination: "jobs",
    key: "",
    arguments: {},
  };
  test.each([
    [{ unmanaged: [createQueue("jobs", { "x-dead-letter-exchange": "events" })] }, JOBS],
    [{ unmanaged: [createQueue("jobs"), binding] }, formatObjectLabel(binding)],
    [{ bindings: [binding] }, formatObjectLabel(binding)],
  ])("an exchange with a dependent is not removed (%#)", (settings, dependent) => {
    expect(
      formatErrors(planChange(buildTopology({ exchanges: { events: {} } }), EMPTY_VHOST, settings)),
    ).toEqual([`exchange "events" in "shop": ${dependent} would be stranded without it`]);
  });

  test("a wait queue with messages is retained, and its destination is not removed", () => {
    const before = withJobs({ retry: ["15s"] });
    const waitQueue = getAppliedObjects(before).find(
      ({ kind, name }) => kind === "queue" && name.startsWith("warren.wait."),
    );
    const counts = { [waitQueue.name]: { messages: 1 } };
    expect(planChange(before, withJobs(), { counts }).removals.draining).toContainEqual(waitQueue);
    expect(formatErrors(planChange(before, EMPTY_VHOST, { counts }))).toContain(
      `${JOBS}: messages may still be on their way to it from "warren.wait.jobs.1", which has 1 message and 0 consumers, and their path would be removed`,
    );
  });
});

describe("policy changes", () => {
  const byPolicy = (fields) => withJobs({ settings: "policy", ...fields });
  const deadLetter = { queue: "dead" };
  const atLeastOnce = {
    type: "quorum",
    maxLength: 99,
    deadLetter: { ...deadLetter, strategy: "at-least-once" },
  };
  const atMostOnce = { ...atLeastOnce, deadLetter: { ...deadLetter, strategy: "at-most-once" } };

  test.each([
    [
      {},
      { maxLength: 10, overflow: "drop-head" },
      "max-length 10 with drop-head would trim it, with no dead-letter exchange",
    ],
    [
      { maxLength: 10 },
      { maxLength: 10, overflow: "drop-head" },
      "max-length 10 with drop-head would trim it, with no dead-letter exchange",
    ],
    [
      {},
      { maxBytes: 1024, overflow: "drop-head" },
      "max-length-bytes 1024 with drop-head would trim it, with no dead-letter exchange",
    ],
    [
      { type: "quorum" },
      { type: "quorum", maxLength: 10, overflow: "reject-publish-dlx" },
      "max-length 10 with drop-head would trim it, with no dead-letter exchange",
    ],
    [{}, { expires: "1s" }, "`expires` would delete the idle queue with its messages"],
    [
      { ttl: "1h", deadLetter },
      { ttl: "1h" },
      "its messages would still expire, with no dead-letter exchange",
    ],
    [atLeastOnce, atMostOnce, "leaving at-least-once would discard the dead letters that it holds"],
    [
      { type: "stream", maxAge: "7d" },
      { type: "stream", maxAge: "1d" },
      "the shorter retention would delete its older messages",
    ],
    [
      { type: "stream" },
      { type: "stream", maxBytes: "1GiB" },
      "the shorter retention would delete its older messages",
    ],
  ])("%j to %j is refused over a backlog", (before, after, loss) => {
    const getErrors = (settings) => formatErrors(planChange(byPolicy(before), byPolicy(after), settings));
    expect(getErrors({ counts: BACKLOG })).toEqual([
      `${JOBS}: it has 30 messages and 0 consumers, and ${loss}`,
    ]);
    expect(getErrors({})).toEqual([]);
    expect(
      getErrors({ counts: BACKLOG, options: { discardConsent: parseDiscardConsent("other,jobs") } }),
    ).toEqual([]);
    expect(
      getErrors({ counts: BACKLOG, options: { discardConsent: parseDiscardConsent("all") } }),
    ).toHaveLength(1);
  });

  test.each([{ maxLength: 10 }, { maxLength: 10, deadLetter }, { maxLength: 30, overflow: "drop-head" }])(
    "%j is accepted over a backlog",
    (after) => {
      expect(planChange(byPolicy({}), byPolicy(after), { counts: BACKLOG }).errors).toEqual([]);
    },
  );

  test("an override has the new dead-letter exchange, for the messages that an operator policy trims", () => {
    const { overrides } = planChange(
      byPolicy({}),
      byPolicy({ deadLetter: { exchange: "dlx", routingKey: "k", queue: "dead" } }),
    );
    expect(overrides.untilPoliciesWritten).toMatchObject([
      { definition: { "dead-letter-exchange": "dlx", "dead-letter-routing-key": "k" } },
    ]);
  });

  test("an override sets reject-publish before a classic queue receives its limit", () => {
    const steps = getApplySteps(planChange(byPolicy({}), byPolicy({ maxLength: 10 })));
    expect(steps.map(({ action, objects }) => [action, objects[0].definition])).toEqual([
      ["write", { overflow: "reject-publish" }],
      ["awaitPolicies", undefined],
      ["write", { overflow: "reject-publish", "max-length": 10 }],
      ["createPresenceBindings", undefined],
      ["delete", { overflow: "reject-publish" }],
    ]);
  });

  test.each([
    ["4.3.6", 1024],
    ["4.4.2", 4096],
  ])("on %s, overrides cover every queue with patterns of at most %i bytes", (version, maxBytes) => {
    const names = Array.from({ length: 500 }, (_, index) => computeDigest(index).repeat(3));
    const build = (maxLength) =>
      buildTopology({
        queues: Object.fromEntries(names.map((name) => [name, { settings: "policy", maxLength }])),
      });
    const patterns = planChange(build(1), build(2), { version }).overrides.untilPoliciesWritten.map(
      ({ pattern }) => pattern,
    );
    expect(Math.max(...patterns.map((pattern) => Buffer.byteLength(pattern)))).toBeLessThanOrEqual(maxBytes);
    const expressions = patterns.map((pattern) => new RegExp(pattern.replaceAll("\\z", "$")));
    expect(names.filter((name) => !expressions.some((expression) => expression.test(name)))).toEqual([]);
  });
});

describe("replacements", () => {
  const build = (type, ttl, users = {}) => ({
    ...withJobs({ ttl }, { exchanges: { events: { type } } }),
    users,
  });

  test("a refusal in an estimate is an error of the plan", () => {
    const plan = planChange(build("topic", "1h"), build("fanout", "2h"), {
      refusal: { reason: "unsafe", fix: "" },
    });
    expect(formatErrors(plan)).toEqual(['exchange "events" in "shop": unsafe', `${JOBS}: unsafe`]);
  });

  test.each([
    [true, ['exchange "events" in "shop"', JOBS]],
    [false, ['user "app"', 'exchange "events" in "shop"', JOBS]],
  ])(
    "an externally authenticated login refuses what needs an internal user (internal authorization: %s)",
    (authorizedInternally, expected) => {
      const observation = {
        loginUser: { name: "admin", authenticatedInternally: false, authorizedInternally },
      };
      const { errors } = planChange(build("topic", "1h"), build("fanout", "2h", { app: {} }), {
        observation,
      });
      expect(getLabels(errors.map(({ object }) => object))).toEqual(expected);
    },
  );
});

describe("broker restrictions", () => {
  test.each([
    ["an internal user", hashPassword("secret"), true, true, true],
    ["an internal user on an older version", hashPassword("secret"), undefined, true, true],
    ["an internal user with a custom hash", "custom:AAAA", true, true, true],
    ["an LDAP user with internal permissions", "sha256:", true, false, true],
    ["an external user with an unused internal namesake", hashPassword("secret"), false, false, false],
    ["an external user on an older version", undefined, undefined, false, false],
  ])("classifies %s", (_, passwordHash, isInternalUser, authenticatedInternally, authorizedInternally) => {
    expect(
      classifyLoginUser(
        { username: "me", password: "secret" },
        passwordHash && { passwordHash },
        isInternalUser,
      ),
    ).toEqual({
      name: "me",
      authenticatedInternally,
      authorizedInternally,
    });
  });

  test("locked operator policies cannot be created, updated or deleted, except with their vhost", () => {
    const build = (limit) =>
      buildTopology({ operatorPolicies: { cap: { pattern: "x", definition: { "max-length": limit } } } });
    const getErrors = (before, after) =>
      formatErrors(planChange(before, after, { observation: { operatorPoliciesLocked: true } }));
    for (const [before, after] of [
      [EMPTY_VHOST, build(1)],
      [build(1), build(2)],
      [build(1), EMPTY_VHOST],
    ])
      expect(getErrors(before, after)).toEqual([
        expect.stringMatching(/^operator policy "cap" in "shop": this broker forbids/),
      ]);
    expect([getErrors(build(1), build(1)), getErrors(build(1), {})]).toEqual([[], []]);
  });

  test.each([
    [[]],
    [[{ kind: "permission", vhost: VHOST, user: "me", configure: ".*", write: "^warren", read: ".*" }]],
  ])(
    "missing permissions are refused on an existing broker, and granted on Warren's own (%#)",
    (unmanaged) => {
      const loginUser = { name: "me", authenticatedInternally: true, authorizedInternally: true };
      const plan = (isManagedBroker) =>
        planChange(EMPTY_VHOST, withJobs(), { unmanaged, observation: { loginUser, isManagedBroker } });
      expect(() => plan(false)).toThrow(
        'Refused: permissions of "me" in "shop": they do not cover what this change touches.',
      );
      expect(getLabels(plan(true).grants)).toEqual(['permissions of "me" in "shop"']);
    },
  );
});

describe("permissions", () => {
  const build = (access) =>
    buildTopology(
      { exchanges: { events: { type: "topic" } } },
      { users: { app: { access: access ? { [VHOST]: access } : {} } } },
    );
  const topics = (read) => ({ read: ".*", topics: { events: { read } } });
  const PERMISSION = 'permissions of "app" in "shop"';
  const TOPIC_PERMISSION = 'topic permissions of "app" on "events" in "shop"';

  test.each([
    [{ read: "a" }, { read: "b" }, [PERMISSION]],
    [{ read: "a" }, undefined, [PERMISSION]],
    [{ read: ".*" }, topics("a"), [TOPIC_PERMISSION]],
    [topics("a"), topics("b"), [TOPIC_PERMISSION]],
    [topics("a"), { read: ".*" }, [TOPIC_PERMISSION]],
    [undefined, topics("a"), []],
  ])("%j to %j closes connections through %j, from 4.3.9", (before, after, expected) => {
    const getDisconnecting = (version) =>
      getLabels([...planChange(build(before), build(after), { version }).disconnectingChanges]);
    expect([getDisconnecting("4.3.8"), getDisconnecting("4.3.9")]).toEqual([[], expected]);
  });

  test("equal permissions are not written again", () => {
    const plan = planChange(build(topics("a")), {
      ...build(topics("a")),
      users: { ...build(topics("a")).users, other: {} },
    });
    expect(
      getApplySteps(plan)
        .filter(({ action }) => action === "write")
        .flatMap(({ objects }) => getLabels(objects)),
    ).toEqual(['user "other"']);
  });

  test("a topic permission is written before the permission that admits the user, and deleted after it", () => {
    const getKinds = (batches) => batches.flat().map(({ kind }) => kind);
    const writes = getApplySteps(planTopology(build(topics("a")))).filter(({ action }) => action === "write");
    expect(getKinds(writes.map(({ objects }) => objects))).toEqual([
      "vhost",
      "exchange",
      "user",
      "topicPermission",
      "permission",
    ]);
    const revocation = planChange(build(topics("a")), build(undefined));
    expect(getApplySteps(revocation).filter(({ action }) => action === "delete")).toEqual([]);
    expect(getKinds(getRemovalBatches(revocation).batches)).toEqual(["permission", "topicPermission"]);
  });
});

test("verification reports missing and altered objects, and ignores the order of tags", () => {
  const user = { kind: "user", name: "app", tags: ["a", "b"], limits: {} };
  const expected = [user, createQueue("jobs"), createQueue("absent")];
  const actual = [{ ...user, tags: ["b", "a"] }, createQueue("jobs", { "x-expires": 1 })];
  expect(() => assertObjectsApplied(expected, actual)).toThrow(
    expect.objectContaining({
      mismatches: [
        { object: createQueue("jobs"), differences: ["x-expires: 1 -> none"] },
        { object: createQueue("absent"), differences: ["missing"] },
      ],
    }),
  );
});
