#!/usr/bin/env node
import { CommanderError } from "commander";
import { declareProgram } from "./program.ts";

/** Imported on demand, which keeps `--help` fast. */
const loadErrorHandlers = () => import("./errors.ts");

const program = declareProgram();
let json = false;
program.hook("preAction", async (_, command) => {
  json = command.optsWithGlobals().json === true;
  (await loadErrorHandlers()).installUncaughtErrorHandler();
});
// A reader such as `head` may close the pipe early, and work in progress must still finish.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

// At the top level, a promise that never settles makes Node exit 13 instead of 0.
await program.parseAsync().catch(async (error) => {
  // Commander ends `--help` and `--version` with an error whose exit code is 0.
  if (error instanceof CommanderError && error.exitCode === 0) return;
  const { reportError, USAGE_EXIT_CODE } = await loadErrorHandlers();
  process.exitCode = error instanceof CommanderError ? USAGE_EXIT_CODE : reportError(error, json);
});
