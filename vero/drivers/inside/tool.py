#!/usr/bin/env python3
"""`vero tool [ID] [NAME --args JSON]`, as an optimizer's sandbox has it: JSON out, and a refusal exits 1."""

import argparse
import os
import sys
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="vero", description="Call the campaign's tools. No NAME lists them."
    )
    parser.add_argument("command", choices=["tool"])
    parser.add_argument("words", nargs="*", metavar="NAME")
    parser.add_argument("--args", default="{}", metavar="JSON", help="The tool's arguments; - reads stdin.")
    parser.add_argument("--table", action="store_true", help="Print lists as columns and rows: shorter.")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    names = [word for word in given.words if word != os.environ["VERO_CAMPAIGN"]]
    if len(names) > 1:
        parser.error("give one tool's name, and its arguments after --args")
    body = sys.stdin.buffer.read() if given.args == "-" else os.fsencode(given.args)
    query = "?table" if given.table else ""
    method, path = ("POST", f"/tools/{quote(names[0])}{query}") if names else ("GET", "/tools")
    connection = HTTPConnection(urlsplit(os.environ["VERO_MCP_URL"]).netloc)
    connection.request(method, path, body, {"Authorization": f"Bearer {os.environ['VERO_MCP_TOKEN']}"})
    response = connection.getresponse()
    sys.stdout.buffer.write(response.read() + b"\n")
    return int(response.status != 200)


if __name__ == "__main__":
    sys.exit(main())
