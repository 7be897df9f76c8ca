"""Scores the nearest train example's answer, with no model, to set beside a score with retrieved examples.

    python tools/check_nearest_example.py banking77 --limit 100

It gives the built-in agent `minimal` the bank that `search` would, and takes the example that it would show last.
"""

import argparse
import runpy

from vero.drivers.search_examples import bank_of, solved_examples
from vero.drivers.search_moves import SearchLimits
from vero.records.suite import shuffled
from vero.suites.registry import load_suite
from vero.system.home import content_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite")
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    most_alike = runpy.run_path(str(content_folder("target_agents") / "minimal" / "examples.py"))[
        "most_alike"
    ]
    suite = load_suite(arguments.suite)
    examples = bank_of(solved_examples(shuffled(suite.select("train"))), *SearchLimits().bank)
    bank = [example.model_dump() for example in examples]
    for split in ("validation", "test"):
        tasks = suite.select(split, arguments.limit)
        right = sum(most_alike(task.stdin, bank, 1)[0]["output"] in task.targets for task in tasks)
        print(f"{split}: {right} of {len(tasks)} answers match exactly, from {len(bank):,} examples")


if __name__ == "__main__":
    main()
