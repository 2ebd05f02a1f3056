import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { marked } from "marked";
import { root } from "../../scripts/project.js";

const docFiles = readdirSync(join(root, "docs")).filter((file) => file.endsWith(".md"));

export const pages = [
  "README.md",
  "CONTRIBUTING.md",
  "CHANGELOG.md",
  "examples/README.md",
  ...docFiles.map((file) => `docs/${file}`),
];

/** Every Markdown token of one type in the manual, with its page. */
export function findManualTokens(type) {
  return pages.flatMap((page) => {
    const tokens = [];
    marked.walkTokens(marked.lexer(readFileSync(join(root, page), "utf8")), (token) => {
      if (token.type === type) tokens.push({ ...token, page });
    });
    return tokens;
  });
}

export const findManualSnippets = (language) =>
  findManualTokens("code").filter(({ lang }) => lang === language);
