# A data platform, meant for three or five nodes. docs/links.md shows how to feed a second region from it.
vhosts:
  data:
    defaults:
      maxBytes: 1GiB
      alerts: { depth: 50000, depthCritical: 200000, unacknowledgedShare: 0.3 }
    exchanges:
      data.pipeline:
        type: topic
        silence: { cap-blocks-exchange: collectors must wait for the slower stage }
      audit:
        type: fanout
        silence: { cap-blocks-exchange: publishers must wait until both audit queues have the record }
    queues:
      data.clean:
        deliveryLimit: 10
        silence: { delivery-limit-ignores-nack: its consumers requeue with basic.reject }
        deadLetter: true
        overflow: reject-publish
        traffic: { rate: 2000, messageSize: 2KB }
        bindings:
          - { exchange: data.pipeline, key: "log.#" }
      data.warehouse:
        traffic: { rate: 500, messageSize: 2KB }
        bindings:
          - { exchange: data.pipeline, key: "*.order.*" }
      audit.security:
        maxBytes: 100MiB
        bindings: [{ exchange: audit }]
      audit.finance:
        maxBytes: 100MiB
        bindings: [{ exchange: audit }]
    # With these, one missing * in a binding fails the preview.
    expect:
      - { exchange: data.pipeline, key: log.order.success, reaches: [data.clean, data.warehouse] }
      - { exchange: data.pipeline, key: log.user.login, reaches: [data.clean] }
      - { exchange: data.pipeline, key: shop.order.paid, reaches: [data.warehouse] }
      - { exchange: audit, reaches: [audit.security, audit.finance] }

users:
  collector:
    limits: { maxChannels: 200 }
    access:
      data: { publish: [data.pipeline, audit] }
  cleaner:
    limits: { maxChannels: 200 }
    access:
      data: { consume: [data.clean] }
  warehouse:
    limits: { maxChannels: 200 }
    access:
      data: { consume: [data.warehouse] }
  auditor:
    limits: { maxChannels: 200 }
    access:
      data: { consume: [audit.security, audit.finance] }
