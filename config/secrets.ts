import * as z from "zod";

const stringMap = z.record(z.string(), z.string().min(1)).default({});

/** What never belongs in a topology file. Each is a secret key of the stack, or a section of `--secrets FILE`. */
export const secretsSchema = z.strictObject({
  passwords: stringMap.describe("By user. A user that is not listed gets a generated password."),
  passwordHashes: z
    .record(
      z.string(),
      z
        .string()
        .regex(
          /^(sha256|sha512|md5):([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/,
          "expected sha256:, sha512: or md5:, then base64",
        ),
    )
    .default({})
    .describe("By user, as `warren import` writes them."),
  uris: stringMap.describe("URIs of other brokers, by the name that a link gives as `{ secret: NAME }`."),
});

export type Secrets = z.output<typeof secretsSchema>;
