"""Changes things through the dashboard over HTTP, and waits for detached work."""

import time

TOKEN = {"Authorization": "Bearer secret"}


def post(read, path, **body):
    return read.http.post(f"/api{path}", headers=TOKEN, json=body)


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found
