// Compiles ahead of time, so that neither Pulumi nor the CLI compiles TypeScript at startup.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { ERLANG_SOURCES } from "../live/client/erlang-sources.ts";
import manifest from "../package.json" with { type: "json" };

const entries = {
  stack: "index.ts",
  "quick-start": "components/quick-start.ts",
  library: "components/index.ts",
  warren: "cli/main.ts",
  step: "live/steps/index.ts",
  delay: "topology/expand/delay-headers.ts",
};

/** Every update loads these packages several times, and Node loads one bundle much faster than hundreds of files. */
const BUNDLED = ["amqplib", "commander", "execa", "js-yaml", "ms", "p-map", "p-retry", "zod"];

/** Embeds the text of plugin/ in the bundle, in place of the module that reads it from disk. */
const embedErlangSources = {
  name: "embed-erlang-sources",
  setup: (bundler) =>
    bundler.onLoad({ filter: /erlang-sources\.ts$/ }, () => ({
      contents: `export const ERLANG_SOURCES = ${JSON.stringify(ERLANG_SOURCES)};`,
    })),
};

/** An ES import of a built-in module runs all of its lazy getters. Commander's would add 5 ms to every command. */
const deferBuiltinGetters = {
  name: "defer-builtin-getters",
  setup(bundler) {
    bundler.onResolve({ filter: /^node:/ }, ({ path, importer }) =>
      /node_modules[\\/]commander[\\/]/.test(importer) ? { path, namespace: "builtin" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule(${JSON.stringify(path)});`,
    }));
  },
};

rmSync("dist", { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: entries,
  outdir: "dist",
  bundle: true,
  splitting: true,
  external: Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies }).filter(
    (name) => !BUNDLED.includes(name),
  ),
  // Bundled CommonJS still requires Node's own modules.
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  format: "esm",
  platform: "node",
  target: "node26",
  plugins: [embedErlangSources, deferBuiltinGetters],
  metafile: true,
  logLevel: "warning",
});

// A bundle does not preserve module evaluation order, and quick-start.js must run first.
writeFileSync("dist/program.js", 'import "./quick-start.js";\nexport * from "./stack.js";\n');

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((file) => file.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
const licences = [...packages].flatMap((directory) =>
  readdirSync(directory)
    .filter((file) => /^licen[cs]e/i.test(file))
    .map(
      (file) =>
        `${directory.split("node_modules/").at(-1)}\n\n${readFileSync(join(directory, file), "utf8")}`,
    ),
);
writeFileSync("dist/BUNDLED-LICENCES.txt", licences.join("\n\n"));
