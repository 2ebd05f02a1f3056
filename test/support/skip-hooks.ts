// A setup file that lets `skipUnlessAvailable` find the running test, in concurrent tests too.
import { aroundAll, aroundEach, type RunnerTask, type RunnerTestCase } from "vitest";
import { skipFunctionStorage } from "./requirements.ts";

const listTests = (task: RunnerTask): RunnerTestCase[] =>
  task.type === "test" ? [task] : task.tasks.flatMap(listTests);

aroundEach((runTest, { skip }) => skipFunctionStorage.run(skip, runTest));

// A suite has no `skip`, but vitest skips it when its `beforeAll` hook throws what a test's `skip` throws.
// biome-ignore lint/correctness/noEmptyPattern: vitest reads fixture names from this pattern
aroundAll((runSuite, {}, file) =>
  skipFunctionStorage.run((reason) => {
    file.meta.suiteSkipReason = reason;
    return listTests(file)
      .find((test) => !test.result)
      .context.skip(reason);
  }, runSuite),
);
