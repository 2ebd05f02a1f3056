// An emulator of the `rabbitmq` plugin, as of 3.3.8: Terraform's lifecycle around its resources.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { serveEmulator } from "./emulator.js";
import { hasUnknown } from "./protocol.js";
import { configureClient } from "./rabbitmq-client.js";
import { resources } from "./rabbitmq-resources.js";

/** Normalizes a property as Terraform does before comparing: JSON is parsed, and an empty value counts as unset. */
function normalizeValue(value, name) {
  if (name === "argumentsJson" && value) return { json: JSON.parse(value) };
  if (typeof value !== "object") return value === "" ? undefined : value;
  const entries = Object.entries(value)
    .map(([key, inner]) => [key, normalizeValue(inner, key)])
    .filter(([, inner]) => inner !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function createLifecycle(resource) {
  const schema = z.object(resource.inputs);

  // Inputs are compared with what was last read from the broker, not with the earlier inputs.
  const findChangedProperties = (state, newInputs) =>
    Object.keys(resource.inputs).filter(
      (name) =>
        hasUnknown(newInputs[name]) ||
        hasUnknown(state[name]) ||
        !isDeepStrictEqual(
          ...[state, newInputs].map((side) =>
            normalizeValue(resource.inputs[name].safeParse(side[name]).data, name),
          ),
        ),
    );

  async function putAndRead(newInputs) {
    const inputs = schema.parse(newInputs);
    const id = await resource.put(inputs);
    const state = await resource.get(id, inputs);
    if (!state) throw new Error(`${id} was created, but a subsequent read did not find it`);
    return { id, state };
  }

  return {
    inputs: resource.inputs,
    diff(state, newInputs, ignoredPaths) {
      const nestedPath = ignoredPaths.find((path) => !/^\w+$/.test(path));
      if (nestedPath)
        throw new Error(`ignoreChanges: ${nestedPath} is not implemented by the lab's emulator`);
      const changed = findChangedProperties(state, newInputs).filter((name) => !ignoredPaths.includes(name));
      const replaces = changed.filter((name) => !resource.updatableInputs.includes(name));
      return { changed, replaces, deleteFirst: replaces.length > 0 && "name" in newInputs };
    },
    create: (newInputs, { preview }) => (preview ? { id: "", state: newInputs } : putAndRead(newInputs)),
    async update(_state, newInputs, { id, preview }) {
      if (preview) return newInputs;
      await resource.beforeUpdate?.(id);
      return (await putAndRead(newInputs)).state;
    },
    async read(priorState, inputs, { id }) {
      const state = await resource.get(id, priorState);
      if (!state) return undefined;
      const drifted = findChangedProperties(state, inputs).map((name) => [name, state[name]]);
      return { state, inputs: { ...inputs, ...Object.fromEntries(drifted) } };
    },
    delete: (_state, { id }) => resource.remove(id),
  };
}

serveEmulator("rabbitmq", {
  configure: configureClient,
  resources: Object.fromEntries(
    Object.entries(resources).map(([type, resource]) => [type, createLifecycle(resource)]),
  ),
});
