"""The gateway under long conversations: its calls a second, and the space that a trial takes.

    python -m tools.bench_gateway [speed] [space]

`speed` puts the same calls through this gateway, that of an earlier commit, LiteLLM's proxy and a bare
pass-through, in turn. The agents and the provider are scripted, and share this process. All is on loopback.
The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from tools.litellm_proxy import proxy_of

ROOT = Path(__file__).resolve().parent.parent
EARLIER = "521ccb9"
TRIALS, TURNS = 16, 50
LEAST_SPEEDUP, MOST_GROWTH = 4, 15
SOURCE = Path(argparse.__file__).read_text()


def conversation(seed, turns, stream=False):
    """The requests of a coding agent: 8 kB of prompt and tools, and 0.86 kB more at each turn."""
    chance = random.Random(seed)

    def text(size):
        return SOURCE[(start := chance.randrange(len(SOURCE) - size)) : start + size]

    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    functions = [{"name": f"tool{n}", "description": text(250), "parameters": schema} for n in range(8)]
    tools = [{"type": "function", "function": function} for function in functions]
    messages = [{"role": "system", "content": text(3500)}, {"role": "user", "content": text(800)}]
    for turn in range(turns):
        request = {"model": "bench", "messages": messages, "tools": tools, "max_tokens": 1024}
        yield json.dumps(request | ({"stream": True} if stream else {})).encode()
        function = {"name": "tool0", "arguments": json.dumps({"path": f"src/{seed}/{turn}.py"})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": text(100), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text(500)})


class Provider:
    """Answers at once, and parses nothing, to leave the cores to what is measured."""

    def __init__(self, stream):
        self.stream, self.dollars = stream, 0.0

    async def answer(self, request):
        if request.method != "POST":
            return web.Response(status=404)
        tokens = len(await request.read()) // 4
        self.dollars += (tokens + 4 * 40) / 1e6
        head = {"id": "reply", "created": 1, "model": "bench"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 40, "total_tokens": tokens + 40}
        if not self.stream:
            message = {"role": "assistant", "content": "word " * 40}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response(
                {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
            )
        word, stop = {"delta": {"content": "word "}}, {"delta": {}, "finish_reason": "stop"}
        chunks = [*({"choices": [{"index": 0, **c}]} for c in (word, stop)), {"choices": [], "usage": usage}]
        lines = [f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **c})}\n\n" for c in chunks]
        body = "".join([lines[0] * 40, *lines[1:], "data: [DONE]\n\n"])
        return web.Response(text=body, content_type="text/event-stream")


@dataclass
class Contender:
    sessions: list
    process: psutil.Process
    calls: int = 0
    dollars: float = 0.0
    totals: dict = field(default_factory=dict)


@contextmanager
def server(kind, sessions, url, tree=ROOT):
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tree), "OPENAI_BASE_URL": url}
    command = [sys.executable, ROOT / "tools" / "gateway_servers.py", kind, str(sessions)]
    with subprocess.Popen(
        command,
        env=variables | {"OPENAI_API_KEY": "bench-key"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        contender = Contender(json.loads(process.stdout.readline()), psutil.Process(process.pid))
        yield contender
        contender.totals = totals = json.loads(process.communicate()[0] or "{}")
    if kind == "vero" and (
        totals["stored"] != contender.calls or abs(totals["dollars"] - contender.dollars) > 1e-4
    ):
        sys.exit(f"It made {contender.calls} calls for ${contender.dollars}, but its store has {totals}.")


@contextmanager
def litellm(sessions, url):
    before = set(psutil.Process().children())
    with proxy_of("bench", {"model": "openai/bench", "api_base": url, "api_key": "bench-key"}) as session:
        (process,) = set(psutil.Process().children()) - before
        yield Contender([session] * sessions, process)


@contextmanager
def earlier_tree():
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", EARLIER, "vero"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        yield folder


async def talk(contender, provider, conversations):
    """Runs the conversations at once. Gives the calls a second, and the server's milliseconds of CPU for each."""

    async def trial(requests, url, key):
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        for body in requests:
            async with client.post(f"{url}/v1/chat/completions", data=body, headers=headers) as reply:
                if b"word " not in (answer := await reply.read()):
                    sys.exit(f"A call failed: {answer}")

    calls, provider.dollars = sum(map(len, conversations)), 0.0
    async with aiohttp.ClientSession() as client:
        began, cpu = time.perf_counter(), sum(contender.process.cpu_times()[:2])
        await asyncio.gather(*(trial(requests, *contender.sessions.pop()) for requests in conversations))
        seconds, cpu = time.perf_counter() - began, sum(contender.process.cpu_times()[:2]) - cpu
    contender.calls += calls
    contender.dollars += provider.dollars
    return calls / seconds, 1000 * cpu / calls


async def speed(provider, url, earlier, options):
    sessions = TRIALS * (options.rounds + 1)
    starts = {
        "vero": lambda: server("vero", sessions, url),
        EARLIER: lambda: server("vero", sessions, url, earlier),
        "litellm": lambda: litellm(sessions, url),
        "bare": lambda: server("bare", sessions, url),
    }
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(starts[name]()) for name in starts if name not in options.skip
        }
        runs = {name: [] for name in contenders}
        # The first round is short and not counted: it loads what is imported on first use.
        for number, turns in enumerate([2] + [TURNS] * options.rounds):
            bodies = [list(conversation(number * TRIALS + n, turns, options.stream)) for n in range(TRIALS)]
            for name, contender in contenders.items():
                runs[name].append(await talk(contender, provider, bodies))
    print(f"{TRIALS} trials of {TURNS} calls, {len(bodies[0][0]):,} to {len(bodies[0][-1]):,} bytes each")
    rates = {}
    for name, (_, *counted) in runs.items():
        rates[name], cpu = map(statistics.median, zip(*counted, strict=True))
        print(f"  {name:<10}{rates[name]:7.0f} calls a second {cpu:7.2f} ms of CPU a call")
    if not {"vero", EARLIER} <= set(rates):
        return True
    ratio = rates["vero"] / rates[EARLIER]
    print(f"  {ratio:.1f} times the calls a second of {EARLIER} (target: at least {LEAST_SPEEDUP})")
    return ratio >= LEAST_SPEEDUP


async def space(provider, url, earlier, options):
    print("The artifacts of one trial")
    growth = {}
    for name, tree in {"vero": ROOT, EARLIER: earlier}.items():
        sizes = []
        for turns in (TURNS, 10 * TURNS):
            with server("vero", 1, url, tree) as contender:
                await talk(contender, provider, [list(conversation(0, turns, options.stream))])
            sizes.append((contender.totals["bytes"], contender.totals["disk"]))
            print(f"  {name:<10}{turns:4} calls {sizes[-1][0]:12,} bytes {sizes[-1][1]:12,} in disk blocks")
        growth[name] = max(long / short for short, long in zip(*sizes, strict=True))
        print(f"  {name:<10}{growth[name]:.1f} times the space (target: at most {MOST_GROWTH})")
    return growth["vero"] <= MOST_GROWTH


async def main():
    parts = {"speed": speed, "space": space}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: both")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each, of which the median counts")
    parser.add_argument("--stream", action="store_true", help="ask for each reply as 42 events")
    parser.add_argument("--skip", action="append", default=[], choices=[EARLIER, "litellm", "bare"])
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}; choose from {', '.join(parts)}")
    provider, listener = Provider(options.stream), socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    await asyncio.get_running_loop().create_server(web.Server(provider.answer), sock=listener)
    with earlier_tree() as earlier:
        return all([await parts[name](provider, url, earlier, options) for name in options.parts or parts])


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
