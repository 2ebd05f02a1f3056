// Pulumi's plugin protocol, with the gRPC and protobuf libraries that its SDK was generated for.
import { createRequire } from "node:module";

const require = createRequire(createRequire(import.meta.url).resolve("@pulumi/pulumi"));

export const grpc = require("@grpc/grpc-js");
export const { Struct } = require("google-protobuf/google/protobuf/struct_pb");
export const { Empty } = require("google-protobuf/google/protobuf/empty_pb");
export const messages = require("./proto/provider_pb");
export const { ResourceProviderClient, ResourceProviderService } = require("./proto/provider_grpc_pb");
const { PluginInfo } = require("./proto/plugin_pb");

export const channelOptions = { "grpc.max_receive_message_length": -1 };
export const createClient = (Client, address) =>
  new Client(address, grpc.credentials.createInsecure(), channelOptions);

/** What the engine sends for a value that preview does not know yet. */
export const UNKNOWN_VALUE = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";
export const hasUnknown = (value) => JSON.stringify(value ?? null).includes(UNKNOWN_VALUE);

const SIGNATURE_KEY = "4dabf18193072939515e22adb298388d";
const SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270";
export const unwrapSecrets = (values) =>
  JSON.parse(JSON.stringify(values), (_, value) =>
    value?.[SIGNATURE_KEY] === SECRET_SIGNATURE ? value.value : value,
  );

let engineClient;

/** Shows `text` as the status of the resource `urn` during its operation. */
export function logStatus(urn, text) {
  const { LogRequest, LogSeverity } = require("./proto/engine_pb");
  engineClient ??= createClient(require("./proto/engine_grpc_pb").EngineClient, process.argv.at(-1));
  const request = new LogRequest()
    .setSeverity(LogSeverity.INFO)
    .setUrn(urn)
    .setMessage(text)
    .setEphemeral(true);
  return new Promise((resolve) => engineClient.log(request, resolve));
}

/** Serves the provider `name`, as the version of its SDK, until the engine exits. */
export function serveProvider(name, handlers) {
  const { version } = require(`@pulumi/${name}/package.json`);
  const server = new grpc.Server(channelOptions);
  server.addService(ResourceProviderService, {
    ...handlers,
    getPluginInfo: (_, callback) => callback(null, new PluginInfo().setVersion(version)),
  });
  server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
    if (error) throw error;
    process.stdout.write(`${port}\n`);
  });
  const parentPid = process.ppid;
  setInterval(() => process.ppid === parentPid || process.exit(1), 250);
}
