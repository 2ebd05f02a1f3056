import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";

export function parsePullRequestNumber(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new UserError(`Expected a pull request's number, got ${quoteName(text)}.`);
}
