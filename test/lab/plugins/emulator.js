// Turns plain functions on plain objects into a Pulumi provider. What an emulator does not
// implement is an error, never ignored.
import { Empty, hasUnknown, messages, Struct, serveProvider, unwrapSecrets } from "./protocol.js";

const fromStruct = (struct) => struct?.toJavaScript() ?? {};
const toStruct = (values) => Struct.fromJavaScript(JSON.parse(JSON.stringify(values)));

/** Returns the validation errors of `values`. `shape` has a zod schema for each property. Unknown values are accepted. */
export function validateProperties(shape, values) {
  return Object.keys({ ...shape, ...values }).flatMap((property) => {
    if (!shape[property]) return [`${property}: not implemented by the lab's emulator`];
    if (hasUnknown(values[property])) return [];
    const issues = shape[property].safeParse(values[property]).error?.issues ?? [];
    return issues.map(({ path, message }) => `${[property, ...path].join(".")}: ${message}`);
  });
}

/**
 * `resources` maps each type to its `inputs` (see `validateProperties`) and its operations. Unless the
 * provider `acceptsSecrets`, the engine unwraps them and marks the matching outputs again.
 */
export function serveEmulator(name, { resources, configure = () => {}, acceptsSecrets = false }) {
  const activeRequests = new Set();

  const createUnaryHandler = (handleRequest) => async (call, callback) => {
    const cancellation = new AbortController();
    call.on("cancelled", () => cancellation.abort());
    activeRequests.add(cancellation);
    try {
      callback(null, await handleRequest(call.request, cancellation.signal));
    } catch (error) {
      callback(new Error(error.message));
    } finally {
      activeRequests.delete(cancellation);
    }
  };

  const createResourceHandler = (handleRequest) =>
    createUnaryHandler((request, signal) => {
      const resource = resources[request.getType()];
      if (!resource) throw new Error(`${request.getType()} is not implemented by the lab's emulator`);
      const context = {
        urn: request.getUrn(),
        id: request.getId?.(),
        preview: request.getPreview?.(),
        signal,
      };
      return handleRequest(resource, request, context);
    });

  function cancelRequests() {
    for (const cancellation of activeRequests) cancellation.abort();
    return new Empty();
  }
  process.on("exit", cancelRequests);

  serveProvider(name, {
    cancel: createUnaryHandler(cancelRequests),
    configure: createUnaryHandler((request) => {
      configure(unwrapSecrets(fromStruct(request.getArgs())));
      return new messages.ConfigureResponse().setAcceptsecrets(acceptsSecrets).setSupportspreview(true);
    }),
    check: createResourceHandler((resource, request) => {
      const failures = validateProperties(resource.inputs, unwrapSecrets(fromStruct(request.getNews())));
      return new messages.CheckResponse()
        .setInputs(request.getNews())
        .setFailuresList(failures.map((reason) => new messages.CheckFailure().setReason(reason)));
    }),
    diff: createResourceHandler((resource, request) => {
      const { changed, replaces, deleteFirst } = resource.diff(
        fromStruct(request.getOlds()),
        fromStruct(request.getNews()),
        request.getIgnorechangesList(),
      );
      const { DIFF_SOME, DIFF_NONE } = messages.DiffResponse.DiffChanges;
      return new messages.DiffResponse()
        .setChanges(changed.length > 0 ? DIFF_SOME : DIFF_NONE)
        .setDiffsList(changed)
        .setReplacesList(replaces)
        .setDeletebeforereplace(deleteFirst);
    }),
    create: createResourceHandler(async (resource, request, context) => {
      const { id, state } = await resource.create(fromStruct(request.getProperties()), context);
      return new messages.CreateResponse().setId(id).setProperties(toStruct(state));
    }),
    read: createResourceHandler(async (resource, request, context) => {
      const readResult = await resource.read(
        fromStruct(request.getProperties()),
        fromStruct(request.getInputs()),
        context,
      );
      const response = new messages.ReadResponse();
      if (readResult)
        response
          .setId(context.id)
          .setProperties(toStruct(readResult.state))
          .setInputs(toStruct(readResult.inputs));
      return response;
    }),
    update: createResourceHandler(async (resource, request, context) => {
      const state = await resource.update(
        fromStruct(request.getOlds()),
        fromStruct(request.getNews()),
        context,
      );
      return new messages.UpdateResponse().setProperties(toStruct(state));
    }),
    delete: createResourceHandler(async (resource, request, context) => {
      await resource.delete(fromStruct(request.getProperties()), context);
      return new Empty();
    }),
  });
}
