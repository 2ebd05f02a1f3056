import * as pulumi from "@pulumi/pulumi";

/** The value of an output, or of a structure that holds some. */
export const resolveOutput = (input) => new Promise((resolve) => pulumi.output(input).apply(resolve));
