"""A client for ../delivery-tracker.ts. It reconnects and ignores basic.cancel."""
import json
import os
import time

import pika

app = json.loads(os.environ["APP"])
number = 0
unconfirmed = False


def print_event(*fields):
    print(*fields, flush=True)


def run_publisher(connection, channel):
    global number, unconfirmed
    channel.confirm_delivery()
    while True:
        start_time = time.time()
        if unconfirmed:
            print_event("resent", number)
        unconfirmed = True
        try:
            body = f"{app['id']} {number}"
            channel.basic_publish(app["exchange"], app["key"], body, pika.BasicProperties(delivery_mode=2))
            print_event("confirmed", number, round(time.time() * 1000))
        except pika.exceptions.NackError:
            print_event("refused", number)
        number, unconfirmed = number + 1, False
        time.sleep(max(0, start_time + 1 / app["rate"] - time.time()))


def run_consumer(connection, channel):
    def handle_delivery(channel, method, properties, body):
        print_event("received", body[:64].decode().strip())
        channel.basic_ack(method.delivery_tag)

    channel.basic_qos(prefetch_count=app["prefetch"])
    channel.basic_consume(app["queue"], handle_delivery)
    while channel.is_open:
        connection.process_data_events(1)


while True:
    try:
        with pika.BlockingConnection(pika.URLParameters(app["url"])) as connection:
            channel = connection.channel()
            print_event("connected")
            (run_publisher if app["role"] == "publisher" else run_consumer)(connection, channel)
    except (pika.exceptions.AMQPError, pika.adapters.utils.connection_workflow.AMQPConnectorException):
        pass
    time.sleep(0.1)
