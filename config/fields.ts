import * as z from "zod";

/** AMQP carries names and routing keys in at most 255 bytes, though the HTTP API accepts more. */
export const shortText = z
  .string()
  .refine((text) => Buffer.byteLength(text) <= 255, "is longer than the 255 bytes that AMQP can carry");

export const name = shortText
  .refine((text) => text !== "", "a name cannot be empty")
  .refine((text) => text !== "." && text !== "..", "the management API cannot address this name")
  .refine((text) => !/[\r\n]/.test(text), "the broker strips line breaks from names");

/** Names to their settings. */
export const buildNamedMapSchema = <Value extends z.ZodType>(value: Value) =>
  z.record(name, value).default({});

/** Arguments or a policy's definition, with RabbitMQ's own keys. */
export const table = z.record(shortText, z.json());

export const count = z.int().min(0);

export const silence = z
  .record(z.string(), z.string().trim().min(1, "give the reason why this warning does not apply"))
  .optional()
  .describe("Warnings to silence for this object: each rule's name, with the reason.");
