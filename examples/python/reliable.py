"""A publisher and a consumer that lose nothing, on pika."""

import json
import os
import signal
import sqlite3
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import pika
from pika.exceptions import AMQPError, ConnectionBlockedTimeout, NackError

PREFETCH = 20
RETRY_DELAY_SECONDS = 1
BLOCKED_TIMEOUT_SECONDS = 5

stopping = False


def log(text):
    print(text, flush=True)


def connect():
    # Read on every attempt, so that a new password needs no restart.
    file = os.environ.get("AMQP_URL_FILE")
    url = Path(file).read_text().strip() if file else os.environ["AMQP_URL"]
    parameters = pika.URLParameters(url)
    # During an alarm the broker stops reading. Without a limit, a publish would hang in silence.
    parameters.blocked_connection_timeout = BLOCKED_TIMEOUT_SECONDS
    return pika.BlockingConnection(parameters)


def run_with_reconnect(work):
    """Runs work(channel) until it succeeds, with a new connection after each failure."""
    while not stopping:
        connection = None
        try:
            connection = connect()
            return work(connection.channel())
        except ConnectionBlockedTimeout:
            log("blocked: the broker is short of memory or disk")
        except (AMQPError, OSError) as error:
            log(f"trying again: {error!r}")
        finally:
            if connection:
                with suppress(AMQPError):
                    connection.close()
        time.sleep(RETRY_DELAY_SECONDS)


def publish(exchange, key, bodies, declare=lambda channel: None):
    """Returns once the broker has confirmed every body. Their ids let consumers recognise a repeat."""
    unconfirmed = deque(bodies.items())

    def send(channel):
        declare(channel)
        channel.confirm_delivery()
        while unconfirmed:
            message_id, body = unconfirmed[0]
            properties = pika.BasicProperties(
                message_id=message_id, content_type="application/json", delivery_mode=2
            )
            try:
                channel.basic_publish(exchange, key, json.dumps(body), properties)
            except NackError:
                log(f"refused {message_id}: the queue is full")
                channel.connection.sleep(RETRY_DELAY_SECONDS)
            else:
                unconfirmed.popleft()
                log(f"confirmed {message_id}")

    run_with_reconnect(send)


def consume(queue, handle, declare=lambda channel: None):
    """Calls handle(database, body) once for each message id, until SIGTERM or SIGINT."""
    state_directory = Path(os.environ.get("STATE_DIR", "state"))
    state_directory.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(state_directory / "worker.sqlite")
    database.execute("CREATE TABLE IF NOT EXISTS handled (id PRIMARY KEY)")

    def handle_once(message_id, body):
        # One transaction holds the work and its receipt, so that neither exists without the other.
        with database:
            if database.execute("INSERT OR IGNORE INTO handled VALUES (?)", (message_id or body,)).rowcount == 0:
                return "duplicate"
            handle(database, json.loads(body))
            return "done"

    def receive(channel):
        declare(channel)
        channel.basic_qos(prefetch_count=PREFETCH)
        log(f"consuming {queue}")
        for method, properties, body in channel.consume(queue, inactivity_timeout=RETRY_DELAY_SECONDS):
            if stopping:
                return
            if method is None:
                continue
            try:
                outcome = handle_once(properties.message_id, body)
            except Exception as error:
                # To requeue, keep basic_reject: from RabbitMQ 4.3, basic_nack does not count towards deliveryLimit.
                channel.basic_reject(method.delivery_tag, requeue=False)
                log(f"failed {properties.message_id}: {error!r}")
            else:
                channel.basic_ack(method.delivery_tag)
                log(f"{outcome} {properties.message_id}")
        # The broker cancels consumers when their queue is rebuilt.
        raise AMQPError("the consumer was cancelled")

    def stop(*_):
        global stopping
        stopping = True

    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, stop)
    run_with_reconnect(receive)
