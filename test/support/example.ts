import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { skipUnlessAvailable } from "./requirements.ts";
import { waitUntil } from "./wait.ts";

const projectRoot = fileURLToPath(new URL("../..", import.meta.url));
// The system's Python is the one that has the system's pika.
const INTERPRETERS = {
  ".ts": ["node"],
  ".py": ["/usr/bin/python3", "-B"],
  ".php": ["php"],
};

/** Starts one of the programs in examples/. */
export function runExample(file: string, args: string[], url: string) {
  if (file.endsWith(".php")) skipUnlessAvailable("php-cli", "php-amqplib");
  if (file.endsWith(".py")) skipUnlessAvailable("python3-pika");
  const [program, ...flags] = INTERPRETERS[extname(file)];
  const child = execa(program, [...flags, join("examples", file), ...args], {
    cwd: projectRoot,
    env: { AMQP_URL: url, STATE_DIR: mkdtempSync(join(tmpdir(), "warren-example-")) },
    all: true,
    reject: false,
  });
  let output = "";
  child.all.on("data", (chunk) => {
    output += chunk;
  });
  const countLines = (text: string) => output.split("\n").filter((line) => line.startsWith(text)).length;
  return {
    finished: child,
    /** How many lines start with `text`. */
    countLines,
    waitForOutput: (text: string, count = 1) =>
      waitUntil(
        () => {
          if (countLines(text) < count)
            throw new Error(`${file} has not printed "${text}" ${count} times:\n${output}`);
        },
        { timeout: 120_000 },
      ),
    stop() {
      child.kill("SIGTERM");
      return child;
    },
  };
}
