# An example: a single node on a host that you reach over SSH. docs/environments.md explains the setup.
config:
  warren:topology:
    - config/topologies/site.yaml
    - config/topologies/orders.yaml
  warren:broker:
    version: 4.3.6
    hosts:
      - url: ssh://deploy@mq.staging.example.com
    memory: 2GiB
