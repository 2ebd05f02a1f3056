import * as pulumi from "@pulumi/pulumi";

/**
 * Replaces the engine with mocks. `storedValues` has the outputs of existing Stash resources, by name. Returns the
 * list to which each registered resource is added.
 */
export async function mockEngine(storedValues = {}) {
  const registered = [];
  const newResource = (resource) => {
    const { name, inputs } = resource;
    registered.push(resource);
    return { id: name, state: { ...inputs, output: storedValues[name] ?? inputs.input } };
  };
  await pulumi.runtime.setMocks({ newResource, call: () => ({}) }, "shop", "prod");
  return registered;
}
