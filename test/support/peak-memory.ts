/** With `env`, a Node process reports its peak resident memory, and `of` finds it in the output, in bytes. */
export const peakMemory = {
  env: { NODE_OPTIONS: `--import=${new URL("report-peak.js", import.meta.url)}` },
  of: (output: string) => Number(/VmHWM:\s*(\d+)/.exec(output)?.[1]) * 1024,
};
