# Delays and retries, with no plugin and no logic in the clients.
vhosts:
  checkout:
    defaults: { maxBytes: 100MiB }
    exchanges:
      order_delay_exchange: { type: direct }
      order_process_exchange: { type: direct }
      # Publish with the header x-delay set to 10000, 30000 or 60000.
      reminders: { type: topic, delays: [10s, 30s, 60s] }
    queues:
      # An unpaid order is looked at again after five minutes.
      order_delay_queue:
        delay: 5m
        deadLetter: { exchange: order_process_exchange, routingKey: order_process }
        bindings:
          - { exchange: order_delay_exchange, key: order_delay }
      # A rejected message is tried three more times, then parked in order_process_queue.dead.
      order_process_queue:
        retry: [5s, 10s, 15s]
        bindings:
          - { exchange: order_process_exchange, key: order_process }
      reminder_queue:
        bindings:
          - { exchange: reminders, key: "order.#" }
      ha_order_queue:
        # Quorum queues get up to three replicas: as many as there are nodes.
        type: quorum
        deliveryLimit: 10
        silence: { delivery-limit-ignores-nack: its consumers requeue with basic.reject }
        deadLetter: true
        bindings:
          - { exchange: order_process_exchange, key: ha_order }
    expect:
      - { exchange: order_process_exchange, key: order_process, reaches: [order_process_queue] }

users:
  checkout:
    access:
      checkout:
        publish: [order_delay_exchange, order_process_exchange, reminders]
        consume: [order_process_queue, reminder_queue, ha_order_queue]
