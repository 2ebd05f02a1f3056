import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Octokit } from "@octokit/core";
import { paginateRest } from "@octokit/plugin-paginate-rest";
import { UserError } from "../../util/errors.ts";
import { fromPreviewJson } from "../../views/json/preview.ts";
import { toMarkdown } from "../../views/pull-request/markdown.ts";
import type { Preview } from "../../views/pull-request/preview.ts";
import { parsePullRequestNumber } from "../pull-request/number.ts";
import { getPreviewFileName } from "../pull-request/preview.ts";

interface CommentOptions {
  stacks: string;
  from: string;
  author: string;
}

/** An HTML comment that distinguishes Warren's comment from the author's other comments. */
const MARKER = "<!-- warren -->";

/** A missing file is a failure, so that a crashed job is not reported as "no changes". */
function readSavedPreview(directory: string, stack: string): Preview {
  const file = join(directory, getPreviewFileName(stack));
  if (existsSync(file)) return fromPreviewJson(JSON.parse(readFileSync(file, "utf8")));
  return {
    stack,
    findings: [],
    resources: [],
    failure: "The preview did not finish. See the log of its job.",
  };
}

async function postComment(number: number, author: string, body: string): Promise<string> {
  const { GITHUB_TOKEN: auth, GITHUB_REPOSITORY = "", GITHUB_API_URL } = process.env;
  const [owner, repo] = GITHUB_REPOSITORY.split("/");
  if (!auth || !owner || !repo) throw new UserError("Set GITHUB_TOKEN, and GITHUB_REPOSITORY as OWNER/NAME.");
  const github = new (Octokit.plugin(paginateRest))({ auth, baseUrl: GITHUB_API_URL });
  const issue = { owner, repo, issue_number: number };
  try {
    const comments = await github.paginate("GET /repos/{owner}/{repo}/issues/{issue_number}/comments", {
      ...issue,
      per_page: 100,
    });
    const existingComment = comments.find(
      ({ user, body }) => user?.login === author && body?.startsWith(MARKER),
    );
    const { data } = existingComment
      ? await github.request("PATCH /repos/{owner}/{repo}/issues/comments/{comment_id}", {
          owner,
          repo,
          comment_id: existingComment.id,
          body,
        })
      : await github.request("POST /repos/{owner}/{repo}/issues/{issue_number}/comments", { ...issue, body });
    return data.html_url;
  } catch (error) {
    const { message, status } = error as Error & { status?: number };
    const hint = status === 403 ? " The token needs the permission `pull-requests: write`." : "";
    throw new UserError(`Cannot comment on pull request ${number}: ${message}.${hint}`);
  }
}

export async function runComment(number: string, { stacks, from, author }: CommentOptions): Promise<void> {
  const previews = stacks.split(",").map((stack) => readSavedPreview(from, stack.trim()));
  console.log(
    await postComment(parsePullRequestNumber(number), author, `${MARKER}\n\n${toMarkdown(previews)}`),
  );
}
