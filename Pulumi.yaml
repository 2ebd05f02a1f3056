name: warren
description: RabbitMQ, provisioned and changed under traffic without losing a message
requiredPulumiVersion: ">=3.248.0"
main: launch.js
runtime:
  name: nodejs
  options:
    # Pulumi would otherwise spend seconds on TypeScript at every run.
    typescript: false
