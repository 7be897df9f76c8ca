import asyncio
import os
import uuid
from contextlib import suppress

import pytest

from tests.containers import left_by
from tests.support import make_agent, write_files
from tools.docker_engine import BUSYBOX, DEBIAN
from vero.records.agent import AgentConfig, Bundle
from vero.records.settings import Limits
from vero.sandbox.docker import images
from vero.sandbox.install.environment import prepare_environment
from vero.sandbox.protocol import BoxSpec, Command, Image, Mount
from vero.system.errors import SandboxError

AS_ROOT = Image(BUSYBOX, user="")


def spec(image=None, **needs):
    return BoxSpec("test", image=image or Image(BUSYBOX), **needs)


async def sh(box, script, **options):
    outcome = await box.run(Command(script, 60, cwd="/", **options))
    assert outcome.exit_code == 0, outcome
    return outcome.stdout.decode().strip()


async def test_container_is_unprivileged_offline_limited_and_has_no_bind_mount(sandbox, api):
    async with sandbox.open(spec(limits=Limits(memory_mb=200, cpus=0.5))) as box:
        outcome = await box.run(Command("id -un; ls /sys/class/net; grep NoNewPrivs /proc/self/status", 60))
        [listed] = left_by()
        details = api.inspect_container(listed["Id"])
    assert outcome.stdout.split() == [b"vero", b"lo", b"NoNewPrivs:", b"1"]
    assert outcome.image == api.inspect_image(BUSYBOX)["Id"]
    assert {mount["Type"] for mount in details["Mounts"]} == {"volume"}
    assert details["HostConfig"]["NanoCpus"] == 500_000_000
    assert details["Config"]["Labels"]["vero.owner"] == "test"
    assert left_by() == []


@pytest.mark.parametrize("from_host", [True, False], ids=["this machine's", "the default image's"])
async def test_python_runs_in_an_image_with_no_python_and_no_c_library(sandbox, monkeypatch, from_host):
    monkeypatch.setenv("VERO_DOCKER_IMAGE", DEBIAN)
    if not from_host:
        monkeypatch.setattr(images, "host_python_fits", lambda _: False)
    environment = await prepare_environment(sandbox, None, "test")
    child = "import ssl, sqlite3, zlib; print(zlib.crc32(b''))"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    async with sandbox.open(spec()) as box:
        assert await sh(box, "python", stdin=code.encode(), path=environment.path) == "0"
        assert (
            await sh(box, "PATH=$VERO_TASK_PATH; which python || echo none", path=environment.path) == "none"
        )


async def test_set_up_is_done_in_one_image_and_used_in_another(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("VERO_CACHE", str(tmp_path / "cache"))
    install = 'echo "WORD = 42" > "$(python -c "import site; print(site.getsitepackages()[0])")/made.py"'
    folder = make_agent(tmp_path / "agent", "import made; print(made.WORD)")
    agent = Bundle(tree="tree", folder=folder, config=AgentConfig(command="python agent.py", setup=install))
    environment = await prepare_environment(sandbox, agent, "test", DEBIAN)
    async with sandbox.open(spec(mounts=environment.mounts)) as box:
        assert await sh(box, "python /agent/agent.py", path=environment.path) == "42"


async def test_large_read_only_folder_is_stored_once_and_again_when_it_changes(sandbox, api, tmp_path):
    folder = write_files(tmp_path / "big", {"padding": "x" * 3_000_000, "note": "old", "secret": "hidden"})
    volumes = []
    for expected in ("old", "old", "new"):
        if expected == "new":
            (folder / "note").write_text("new")
        async with sandbox.open(
            spec(AS_ROOT, mounts=(Mount(folder, "/big"),), hidden=(folder / "secret",))
        ) as box:
            assert await sh(box, "! touch /big/note && ! ls /big/secret && cat /big/note") == expected
            volumes += [it["Name"] for it in left_by()[0]["Mounts"] if it["Destination"] == "/big"]
    assert volumes[0] == volumes[1] != volumes[2]
    for volume in set(volumes):
        [marker] = api.volumes({"label": f"vero.volume={volume}"})["Volumes"]
        api.remove_volume(marker["Name"])
        api.remove_volume(volume)


async def test_service_behind_a_door_sees_a_shared_folder_as_it_is_now(sandbox, tmp_path):
    work = write_files(tmp_path / "work", {"gone.txt": "", "kept.txt": "old"})

    async def door(connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        await reader.readuntil(b"\r\n\r\n")
        seen = " ".join(f"{path.name}={path.read_text()}" for path in sorted(work.iterdir()))
        writer.write(f"HTTP/1.0 200 OK\r\n\r\n{seen}".encode())
        writer.close()

    async with sandbox.open(spec(mounts=(Mount(work, "/shared", "share"),), doors={"tools": door})) as box:
        seen = await sh(box, f"cd /shared; rm gone.txt; printf new > kept.txt; wget -qO- {box.url('tools')}")
    assert seen == "kept.txt=new"


async def test_shared_folder_cannot_be_swapped_for_a_link(sandbox, tmp_path):
    work = write_files(tmp_path / "work", {"file": ""})
    async with sandbox.open(spec(AS_ROOT, mounts=(Mount(work, "/shared", "share"),))) as box:
        await sh(box, f"rm -r /shared; ln -s {tmp_path} /shared")
    assert not work.is_symlink()
    assert list(work.iterdir()) == []


async def test_shared_folder_follows_the_host_but_keeps_what_another_mount_covers(sandbox, tmp_path):
    work = write_files(tmp_path / "state/work", {".git": "the owner's", "old": "", "edited": "before"})
    pointer = write_files(tmp_path, {"pointer": "the box's"}) / "pointer"
    mounts = (Mount(work, "/shared", "share"), Mount(pointer, "/shared/.git"))
    async with sandbox.open(spec(mounts=mounts, hidden=(tmp_path / "state",))) as box:
        await sh(box, "cd /shared; rm -f .git; echo hooks | tee .git .GIT made")
        assert sorted(path.name for path in work.iterdir()) == [".git", "edited", "made", "old"]
        for name in ("old", "made"):
            (work / name).unlink()
        (work / "edited").write_text("after")
        assert await sh(box, "cd /shared; ls; cat edited") == "edited\nafter"
    assert (work / ".git").read_text() == "the owner's"


async def test_megabytes_cross_a_door_in_both_directions_unchanged(sandbox, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(5_000_000))

    async def echo(connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.close()

    async with sandbox.open(spec(doors={"echo": echo})) as box:
        await box.put(tmp_path / "data", "/tmp/data")
        await sh(box, f"nc 127.0.0.1 {box.url('echo').rpartition(':')[2]} < /tmp/data > /tmp/back")
        assert await box.read("/tmp/back", 10_000_000) == (tmp_path / "data").read_bytes()


async def test_root_command_cannot_stop_or_enter_the_supervisor(sandbox):
    async with sandbox.open(spec(AS_ROOT)) as box:
        await sh(box, "kill -9 1; kill -2 1; kill -STOP 1; ! (echo x > /proc/1/fd/1) && ! touch /.vero/x")
        killer = await box.run(Command("sleep 600 & kill -9 $PPID; sleep 600", 60, cwd="/"))
        assert (killer.exit_code, killer.stopped) == (137, None)
        assert "sleep" not in await sh(box, "ps -o comm")


async def test_lasting_service_survives_while_a_commands_processes_do_not(sandbox):
    async with sandbox.open(spec(AS_ROOT)) as box:
        await sh(box, "setsid sleep 601 &", lasting=True)
        await sh(box, "hop() { (hop &); }; hop; setsid sleep 602 &")
        running = await sh(box, "ps -o args | grep -v -e vero -e COMMAND -e grep")
    assert "sleep 601" in running
    assert "602" not in running and "hop" not in running


async def test_link_does_not_let_the_agent_read_as_root(sandbox):
    async with sandbox.open(spec()) as box:
        await sh(box, "echo answer > /root/secret; chmod 700 /root", user="0")
        await sh(box, "ln -s /root /tmp/folder; ln -s /root/secret /tmp/file")
        assert [await box.read(path, 99) for path in ("/tmp/folder/secret", "/tmp/file")] == [None, None]


async def test_container_killed_from_outside_is_a_sandbox_fault(sandbox, api):
    with pytest.raises(SandboxError, match="stopped from outside"):
        async with sandbox.open(spec()) as box:
            running = asyncio.create_task(box.run(Command("sleep 600", 600)))
            await sh(box, "true")
            api.kill(left_by()[0]["Id"])
            await running
    assert left_by() == []


async def test_network_is_switched_between_commands(sandbox, api, monkeypatch):
    name = f"vero-test-{uuid.uuid4().hex}"
    api.create_network(name, internal=True)
    monkeypatch.setenv("VERO_DOCKER_NETWORK", name)
    try:
        async with sandbox.open(spec()) as box:
            links = [await sh(box, "grep -c eth /proc/net/dev || true")]
            for network in (True, False, True):
                await box.connect(network)
                links.append(await sh(box, "grep -c eth /proc/net/dev || true"))
    finally:
        api.remove_network(name)
    assert links == ["0", "1", "0", "1"]


async def test_failures_to_make_a_box_are_named_and_leave_nothing(sandbox, tmp_path):
    mark = uuid.uuid4().hex
    broken = write_files(
        tmp_path / "a", {"Dockerfile": f"FROM {BUSYBOX}\nRUN echo no such compiler {mark}; false"}
    )
    no_shell = write_files(tmp_path / "b", {"Dockerfile": f"FROM {BUSYBOX}\nRUN rm /bin/sh"})
    slow = write_files(tmp_path / "c", {"Dockerfile": f"FROM {BUSYBOX}\nRUN sleep 600"})
    cases = {
        f"(?s)Building the image in .* failed.*no such compiler {mark}": Image(context=broken),
        "longer than its limit of 1 seconds": Image(context=slow, build_seconds=1),
        "An image needs /bin/sh": Image(context=no_shell),
        "no Dockerfile": Image(context=tmp_path),
        "no user 'ghost'": Image(BUSYBOX, user="ghost"),
    }
    for message, image in cases.items():
        with pytest.raises(SandboxError, match=message):
            async with sandbox.open(spec(image)):
                pass
    assert left_by() == []


async def test_box_that_is_cancelled_as_it_opens_leaves_nothing(sandbox):
    async def hold():
        async with sandbox.open(spec()):
            await asyncio.Event().wait()

    await sandbox.runtime()
    for delay in (0.005, 0.03, 0.15):
        with suppress(TimeoutError):
            await asyncio.wait_for(hold(), delay)
    assert left_by() == []


async def test_container_that_never_connects_has_only_loopback_and_knows_its_name(sandbox):
    async with sandbox.open(spec(may_connect=False)) as box:
        assert await sh(box, "ls /sys/class/net") == "lo"
        serve = "nc -l -p 7000 -e echo here & until nc localhost 7000 </dev/null; do sleep 0.1; done"
        assert await sh(box, serve) == "here"


async def test_agent_can_write_beside_a_volume_in_its_folder(sandbox, tmp_path):
    own = write_files(tmp_path / "own", {"file": ""})
    large = write_files(tmp_path / "large", {"file": "x" * 3_000_000})
    mounts = (Mount(own, "/agent", "copy"), Mount(large, "/agent/data/large"))
    async with sandbox.open(spec(mounts=mounts)) as box:
        await sh(box, "touch /agent/new /agent/data/new && ! touch /agent/data/large/new")


async def test_connections_past_the_most_at_once_wait_their_turn(sandbox):
    async def echo(connection):
        loop = asyncio.get_running_loop()
        with connection:
            while data := await loop.sock_recv(connection, 99):
                await loop.sock_sendall(connection, data)

    code = """
import socket, sys
links = [socket.create_connection(("127.0.0.1", int(sys.argv[1]))) for _ in range(300)]
for number, link in enumerate(links):
    link.sendall(b"%d" % number)
    link.shutdown(socket.SHUT_WR)
print([int(link.makefile().read()) for link in links] == [*range(300)])
"""
    async with sandbox.open(spec(doors={"echo": echo})) as box:
        port = box.url("echo").rpartition(":")[2]
        assert await sh(box, f"/.vero/bin/python - {port}", stdin=code.encode()) == "True"


async def test_builds_that_begin_alike_run_their_first_step_once(sandbox, tmp_path):
    opening = f"FROM {BUSYBOX}\nRUN cat /proc/sys/kernel/random/uuid > /drawn # {uuid.uuid4()}\n"

    async def drawn(name):
        context = write_files(tmp_path / name, {"Dockerfile": f"{opening}ENV NAME={name}\n"})
        async with sandbox.open(spec(Image(context=context))) as box:
            return (await sh(box, "cat /drawn; echo $NAME")).split()

    (first, a), (second, b) = await asyncio.gather(drawn("a"), drawn("b"))
    assert (first, a, b) == (second, "a", "b")
