"""Starts a Celery worker, and prints the results of a task and of a remote control command."""

import os
import subprocess
import sys

from celery import Celery

app = Celery("celery_app", broker=os.environ["AMQP_URL"], backend="rpc://")


@app.task(name="add")
def add(left, right):
    return left + right


if __name__ == "__main__":
    command = [sys.executable, "-B", "-m", "celery", "-A", "celery_app", "worker"]
    options = ["--pool=solo", "--task-events", "--hostname=worker@test"]
    worker = subprocess.Popen(command + options, cwd=os.path.dirname(__file__), stdout=sys.stderr)
    try:
        print(add.delay(2, 3).get(timeout=60))
        print(app.control.ping(timeout=30, limit=1))
    finally:
        worker.kill()
