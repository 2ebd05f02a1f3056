config:
  warren:sandbox: true
  warren:topology:
    - config/topologies/site.yaml
    - config/topologies/orders.yaml
  warren:broker:
    # With no `version`, a new stack gets the newest tested RabbitMQ and an existing one keeps its own.
    memory: 2GiB
    memoryWatermark: 0.4
    diskFreeLimit: 1GB
    # The default is 65536, which is above the hard limit of some development machines.
    nofile: 16384
    ports: { amqp: 5672, management: 15672 }
