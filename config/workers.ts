import * as z from "zod";
import { brokerSchema } from "./broker.ts";
import { name } from "./fields.ts";
import { duration, size } from "./units.ts";

export const image = z.string().regex(/^\w[\w./:@-]*$/, "expected an image's name");

/** YAML reads 8080 and true as a number and a boolean. */
const text = z.union([z.string(), z.number(), z.boolean()]).transform(String);

const fileName = z.string().regex(/^[a-z\d][\w.-]*$/i, "expected letters, digits, dots, - and _");

export const URL_SECRET = "amqp-url";

const worker = z.strictObject({
  image: image.describe("The image to run. One that the Docker host already has is not pulled again."),
  command: z
    .array(text, { error: "expected a list of words, such as [php, worker.php]" })
    .optional()
    .describe("Default: the image's."),
  user: name.describe("The topology's user that the worker connects as."),
  vhost: name.optional().describe("Needed if the user has access to more than one."),
  replicas: z.int().min(0).max(100).default(1).describe("How many containers run."),
  env: z
    .record(z.string().regex(/^[a-z_]\w*$/i, "expected a variable's name"), text)
    .default({})
    .describe("Environment variables. `docker inspect` shows them."),
  secrets: z
    .record(
      fileName.refine((file) => file !== URL_SECRET, "Warren writes this file"),
      text.refine((content) => content !== "", "cannot be empty"),
    )
    .default({})
    .describe("Files for /run/secrets, by name. Set them with `pulumi config set --secret --path`."),
  volumes: z
    .array(
      z
        .string()
        .regex(/^[\w/][^:]*:\/[^:]*(:r[ow])?$/, "expected VOLUME:/PATH or /DIRECTORY:/PATH, then :ro"),
    )
    .default([])
    .describe("Named volumes or directories of the Docker host, as for `docker run --volume`."),
  memory: size
    .refine((bytes) => bytes >= 6 * 2 ** 20, "Docker needs at least 6MiB")
    .optional()
    .describe("The memory limit of each container."),
  stopTimeout: duration.prefault("30s").describe("How long a worker may take to finish after SIGTERM."),
  logs: brokerSchema.shape.logs,
});

export const workersSchema = z.record(fileName, worker);

export type WorkersInput = z.input<typeof workersSchema>;
export type WorkersConfig = z.output<typeof workersSchema>;
export type WorkerConfig = z.output<typeof worker>;
