"""The smallest useful agent: a system prompt, any worked examples, the task, and one call to the model."""

import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from examples import most_alike, read

PROMPTS = Path(__file__).parent / "prompts"
NEAREST = 5
"""How many of the examples that are marked "retrieved" a task is shown. It is shown all the others."""


def conversation(task: str) -> list[dict]:
    system = (PROMPTS / "system.md").read_text(encoding="utf-8").strip()
    chat = [{"role": "user", "content": task}]
    if path := os.environ.get("VERO_MESSAGES"):  # The task is a chat. Its own system prompt follows ours.
        chat = json.loads(Path(path).read_bytes())
    if len(chat) > 1 and chat[0]["role"] == "system" and isinstance(chat[0]["content"], str):
        system += "\n\n" + chat.pop(0)["content"]
    turns = [("system", system)]
    examples = read(PROMPTS / "examples.jsonl", task)
    fixed = [example for example in examples if not example.get("retrieved")]
    bank = [example for example in examples if example.get("retrieved")]
    for example in fixed + most_alike(task, bank, NEAREST):
        turns += [("user", example["input"]), ("assistant", example["output"])]
    return [{"role": role, "content": content} for role, content in turns] + chat


def ask(messages: list[dict]) -> str:
    request = Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": os.environ["VERO_MODEL"], "messages": messages}).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    try:
        with urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]["content"] or ""
    except HTTPError as error:
        sys.exit(f"The model call failed with status {error.code}: {error.read().decode()}")


if __name__ == "__main__":
    print(ask(conversation(sys.stdin.read().strip())).strip())
