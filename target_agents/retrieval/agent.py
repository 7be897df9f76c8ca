"""Finds the solved examples that are nearest to the task, by their embeddings, and shows only those to the model."""

import json
import os
import sys
from array import array
from base64 import b64decode
from operator import mul
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from examples import most_alike, read

PROMPTS = Path(__file__).parent / "prompts"
EMBEDDING_MODEL = "text-embedding-3-small"
"""`--embedding-model` replaces it."""
NEAREST = 4
SHORTLIST = 300
"""Every trial embeds its candidates, so a larger bank is first cut to this size by its words."""
BATCH = 256


def post(route: str, body: dict) -> dict:
    request = Request(
        f"{os.environ['OPENAI_BASE_URL']}/{route}",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    try:
        with urlopen(request) as response:
            return json.load(response)
    except HTTPError as error:
        sys.exit(f"The call to {route} failed with status {error.code}: {error.read().decode()}")


def embed(texts: list[str]) -> list[array]:
    vectors = []
    for start in range(0, len(texts), BATCH):
        body = {"model": EMBEDDING_MODEL, "input": texts[start : start + BATCH], "encoding_format": "base64"}
        vectors += [array("f", b64decode(item["embedding"])) for item in post("embeddings", body)["data"]]
    return vectors


def nearest(task: str, bank: list[dict[str, str]]) -> list[dict[str, str]]:
    """The nearest comes last, next to the task."""
    if not bank:
        return []
    if len(bank) > SHORTLIST:
        bank = most_alike(task, bank, SHORTLIST)
    (query,) = embed([task])
    vectors = embed([example["input"] for example in bank])
    closeness = [sum(map(mul, query, vector)) / sum(map(mul, vector, vector)) ** 0.5 for vector in vectors]
    return [bank[index] for index in sorted(range(len(bank)), key=closeness.__getitem__)[-NEAREST:]]


def answer(task: str) -> str:
    examples = read(PROMPTS / "examples.jsonl", task)
    fixed = [example for example in examples if not example.get("retrieved", True)]
    bank = [example for example in examples if example.get("retrieved", True)]
    turns = [("system", (PROMPTS / "system.md").read_text(encoding="utf-8").strip())]
    for example in fixed + nearest(task, bank):
        turns += [("user", example["input"]), ("assistant", example["output"])]
    messages = [{"role": role, "content": content} for role, content in [*turns, ("user", task)]]
    model = os.environ["VERO_MODEL"]
    # A small local model tends to ramble, and writing is its slow part.
    limit = {"max_tokens": 24} if model.startswith("local/") else {}
    reply = post("chat/completions", {"model": model, "messages": messages, **limit})
    return reply["choices"][0]["message"]["content"] or ""


if __name__ == "__main__":
    print(answer(sys.stdin.read().strip()).strip())
