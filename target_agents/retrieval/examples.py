"""Reads the agent's solved examples, and finds those whose words are most like a task's."""

import json
import math
import os
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def read(path: Path, task: str) -> list[dict]:
    """Without the task's own line, which would hand the model its answer."""
    examples = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    own = os.environ.get("VERO_TASK_ID", ""), task
    return [example for example in examples if (example.get("id"), example["input"].strip()) != own]


def terms(text: str) -> set[str]:
    """The start of each word, which its other forms share, and each pair of neighbours."""
    words = [word[:5] for word in WORD.findall(text.casefold())]
    return {*words, *map(" ".join, pairwise(words))}


def most_alike(task: str, bank: list[dict], count: int) -> list[dict]:
    """By the cosine of their terms, of which a rare one weighs more. The most alike comes last."""
    wanted, theirs = terms(task), [terms(example["input"]) for example in bank]
    counts = Counter(term for each in theirs for term in each)
    weight = {term: math.log(1 + len(bank) / n) ** (1 if " " in term else 2) for term, n in counts.items()}

    def likeness(index: int) -> float:
        shared = math.fsum(map(weight.get, theirs[index] & wanted))
        return shared and shared / math.sqrt(math.fsum(map(weight.get, theirs[index])))

    return [bank[index] for index in sorted(range(len(bank)), key=likeness)[-count:]]
