# An example: the topology of staging on three hosts, with spare capacity. docs/environments.md explains the setup.
config:
  warren:topology:
    - config/topologies/site.yaml
    - config/topologies/orders.yaml
  warren:broker:
    version: 4.3.6
    nodes: 3
    hosts:
      - { url: "ssh://deploy@mq1.example.com", address: 10.0.0.11 }
      - { url: "ssh://deploy@mq2.example.com", address: 10.0.0.12 }
      - { url: "ssh://deploy@mq3.example.com", address: 10.0.0.13 }
    memory: 8GiB
    diskFreeLimit: 8GB
    # Replace the key's path with the key itself: pulumi config set --secret --path warren:broker.tls.key <prod.key
    tls: { ca: tls/ca.pem, cert: tls/prod.pem, key: tls/prod.key }
