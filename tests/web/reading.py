"""Reads the dashboard's pages over HTTP, as text and links."""

import html
import json
import re
from contextlib import contextmanager

import httpx

from vero.store.tables import Trial


class Reader:
    def __init__(self, http):
        self.http = http

    def page(self, path):
        return self.http.get(path).raise_for_status().text

    def text(self, path):
        return plain(self.page(path))

    def data(self, path):
        return self.http.get(f"/api{path}").raise_for_status().json()

    def link(self, path, words):
        """The address of the first link whose text has these words."""
        links = re.findall(r'<a [^>]*?href="([^"#]*)[^>]*>(.*?)</a>', self.page(path), re.DOTALL)
        address = next(html.unescape(address) for address, text in links if words in plain(text))
        return path.partition("?")[0] + address if address.startswith("?") else address


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@contextmanager
def reading(serving, store):
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
        yield Reader(http)


def write_suite(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pad(store, experiment_id, tasks):
    """Gives an experiment `tasks` more, each with the result of its first."""
    first = store.trials.one(experiment_id=experiment_id).model_dump(exclude={"id"})
    with store.transaction():
        for number in range(tasks):
            store.trials.add(Trial(**first | {"task_id": f"more-{number:03}"}))
        store.experiments.update(experiment_id, tasks=store.experiments.get(experiment_id).tasks + tasks)
