"""The servers that bench_gateway.py measures, each in a process of its own.

    python tools/gateway_servers.py vero|bare SESSIONS

Each prints an address and a key for every session, and serves until its stdin closes. `vero` is the gateway of
whichever vero is first on PYTHONPATH, so it uses only names that the first release has too.
"""

import asyncio
import json
import os
import socket
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
from aiohttp import web


async def serve(sessions):
    print(json.dumps(sessions), flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def bare(count):
    """Reads each request, posts it on, and returns the reply."""
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

    async def forward(request):
        async with client.post(url, data=await request.read()) as reply:
            return web.Response(body=await reply.read(), content_type=reply.content_type)

    async with aiohttp.ClientSession() as client:
        listener = socket.create_server(("127.0.0.1", 0))
        await asyncio.get_running_loop().create_server(web.Server(forward), sock=listener)
        await serve([(f"http://127.0.0.1:{listener.getsockname()[1]}", "none")] * count)


async def vero(count):
    """Every call is capped in dollars, looked up for reuse, and stored, as in a campaign."""
    from vero.budget.ledger import Ledger
    from vero.gateway.gateway import Gateway
    from vero.records.call import Grant, Payer
    from vero.records.settings import BudgetLimit, ModelChoice
    from vero.store.store import Home, Store

    async def accept(listener, session):
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            tasks.append(asyncio.create_task(session.door(connection)))

    tasks, sessions = [], []
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(Home(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
        Ledger(store).open("e1", BudgetLimit(resource="dollars", amount=10_000))
        gateway = await stack.enter_async_context(Gateway(store))
        model, payer = ModelChoice(name="openai/bench", price=(1, 4)), Payer(owners=("e1",))
        for n in range(count):
            grant = Grant(model=model, payer=payer, task_id=str(n), reuse_scope="bench")
            session = await stack.enter_async_context(gateway.issue(grant))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setblocking(False)
            tasks.append(asyncio.create_task(accept(listener, session)))
            sessions.append((f"http://127.0.0.1:{listener.getsockname()[1]}", session.key))
        await serve(sessions)
        files = [path.stat() for path in store.home.folder("artifacts").rglob("*.gz")]
        totals = {
            "stored": store.calls.count(status=200),
            "dollars": Ledger(store).balances("e1")[0].used,
            "bytes": sum(file.st_size for file in files),
            "disk": sum(file.st_blocks * 512 for file in files),
        }
        print(json.dumps(totals), flush=True)
        for task in tasks:
            task.cancel()


if __name__ == "__main__":
    asyncio.run({"vero": vero, "bare": bare}[sys.argv[1]](int(sys.argv[2])))
