import * as z from "zod";

const buildUrlSchema = (protocol: RegExp, example: string) =>
  z.url({ protocol, error: `expected a URL such as ${example}`, abort: true }).refine((text) => {
    const { username, password } = new URL(text);
    return !username && !password;
  }, "give credentials as `username` and a secret `password`, not in the URL");

/** A broker that Warren does not run. */
export const existingBrokerSchema = z.strictObject({
  managementUrl: buildUrlSchema(/^https?$/, "https://mq.example.com/rabbitmq").describe(
    "The management UI's address, with any path prefix.",
  ),
  amqpUrl: buildUrlSchema(/^amqps?$/, "amqps://mq.example.com:5671").describe("Where clients connect."),
  username: z
    .string()
    .min(1)
    .regex(/^[^:]*$/, "HTTP basic authentication cannot carry a user name with a colon")
    .describe("A user with the administrator tag."),
  password: z.string().min(1).describe("Set it with `pulumi config set --secret --path`."),
  ca: z.string().optional().describe("PEM text of a private certificate authority."),
  cert: z.string().optional().describe("PEM text of a client certificate."),
  key: z.string().optional().describe("PEM text of the client certificate's key; a secret."),
  version: z
    .string()
    .regex(/^\d+\.\d+/)
    .optional()
    .describe("Selects the rules for `warren check` offline. Live runs ask the broker."),
});

export type ExistingBrokerConfig = z.output<typeof existingBrokerSchema>;
