"""Usage: PORT SUBSCRIBER PUBLISHER PASSWORD. Prints the message that a persistent session receives."""

import queue
import sys

from paho.mqtt import client, publish

port, subscriber_name, publisher_name, password = sys.argv[1:]
events = queue.Queue()

subscriber = client.Client(client_id="sensor", clean_session=False)
subscriber.username_pw_set(subscriber_name, password)
subscriber.on_connect = lambda *_: subscriber.subscribe("sensors/#", qos=1)
subscriber.on_subscribe = lambda *_: events.put("subscribed")
subscriber.on_message = lambda _client, _data, message: events.put(message.payload.decode())
subscriber.connect("127.0.0.1", int(port))
subscriber.loop_start()
events.get(timeout=30)

credentials = {"username": publisher_name, "password": password}
publish.single("sensors/a", "21 degrees", qos=1, hostname="127.0.0.1", port=int(port), auth=credentials)
print(events.get(timeout=30))
