// Preloaded into a process under test. Its `maxRSS` would start from its parent's.
import { readFileSync } from "node:fs";

process.on("exit", () => console.error(/VmHWM.*/.exec(readFileSync("/proc/self/status", "utf8"))[0]));
