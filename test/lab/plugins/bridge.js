// Serves a Terraform provider's own binary under the names of its Pulumi SDK, through Pulumi's
// dynamic bridge. The released plugins wrap the same providers in the static bridge.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { promisify } from "node:util";
import {
  createClient,
  messages,
  ResourceProviderClient,
  ResourceProviderService,
  serveProvider,
} from "./protocol.js";

function renameProperties(message, names) {
  for (const fieldName of ["Olds", "News", "Properties", "Inputs", "OldInputs", "Detaileddiff"]) {
    const fields = message[`get${fieldName}`]?.()?.getFieldsMap() ?? message[`get${fieldName}Map`]?.();
    for (const path of [...(fields?.keys() ?? [])]) {
      const renamed = renamePath(path, names);
      if (renamed === path) continue;
      fields.set(renamed, fields.get(path));
      fields.del(path);
    }
  }
  for (const fieldName of ["Ignorechanges", "Replaces", "Diffs"]) {
    message[`set${fieldName}List`]?.(message[`get${fieldName}List`]().map((path) => renamePath(path, names)));
  }
}

const renamePath = (path, names) => path.replace(/^\w+/, (head) => names.get(head) ?? head);

/** `types` and `properties` map the SDK's names to the bridge's, where they differ. */
export async function serveBridgedProvider(name, binary, { types = {}, properties = {} }) {
  const child = spawn("terraform-bridge", process.argv.slice(2), { stdio: ["ignore", "pipe", "inherit"] });
  child.on("exit", () => process.exit(1));
  // The engine starts each plugin in its own process group, which here includes the bridge and the provider too.
  process.on("exit", () => process.kill(-process.pid, "SIGKILL"));
  const [port] = await once(child.stdout, "data");
  const bridge = createClient(ResourceProviderClient, `127.0.0.1:${Number.parseInt(port, 10)}`);
  const args = new messages.ParameterizeRequest.ParametersArgs().setArgsList([binary]);
  await promisify(bridge.parameterize.bind(bridge))(new messages.ParameterizeRequest().setArgs(args));

  const createForwarder =
    (method) =>
    ({ request }, callback) => {
      const type = request.getType?.();
      const names = Object.entries(properties[type] ?? {});
      if (types[type])
        request.setType(types[type]).setUrn(request.getUrn().replace(`${type}::`, `${types[type]}::`));
      renameProperties(request, new Map(names));
      bridge[method](request, (error, response) => {
        if (error) return callback(error);
        renameProperties(response, new Map(names.map(([sdk, bridged]) => [bridged, sdk])));
        // The static bridge deletes first when the name is given, since the two could not coexist.
        if (method === "diff" && response.getReplacesList().length > 0) {
          response.setDeletebeforereplace(request.getNews().getFieldsMap().has("name"));
        }
        callback(null, response);
      });
    };
  serveProvider(
    name,
    Object.fromEntries(
      Object.keys(ResourceProviderService).map((method) => [method, createForwarder(method)]),
    ),
  );
}
