// The `rabbitmq` plugin: the upstream provider if LAB_RABBITMQ_PROVIDER names its binary, else an emulator.
const providerPath = process.env.LAB_RABBITMQ_PROVIDER;

if (providerPath) {
  const { serveBridgedProvider } = await import("./bridge.js");
  await serveBridgedProvider("rabbitmq", providerPath, {
    types: { "rabbitmq:index/vHost:VHost": "rabbitmq:index/vhost:Vhost" },
  });
} else {
  await import("./rabbitmq-emulator.js");
}
