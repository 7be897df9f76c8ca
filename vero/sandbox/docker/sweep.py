"""Removes what vero made in a Docker engine and no longer uses.

Run as a program with a runner's name, it removes all that the runner left.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from docker import APIClient
from docker.errors import APIError, NotFound

from vero.sandbox.docker.client import CACHE_LABEL, RUNNER_LABEL, connect
from vero.sandbox.docker.images import BUILT, EMPTY_IMAGE, POINTS_TO
from vero.system.errors import VeroError
from vero.system.processes import is_alive

_CONFLICT = 409
_ROUNDS, _PAUSE_SECONDS = 3, 1.0


def remove_container(api: APIClient, container: str) -> None:
    with suppress(NotFound):
        try:
            api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code != _CONFLICT:
                raise
            # The engine is removing it already.
            api.wait(container, timeout=60, condition="removed")


def remove_labelled(
    api: APIClient, label: str, unwanted: Callable[[Mapping[str, str]], bool]
) -> Counter[str]:
    """Counts what it removed, by kind. A volume that was filled to the end is kept: it is a cache."""
    removed: Counter[str] = Counter()
    for container in api.containers(all=True, filters={"label": label}):
        if unwanted(container["Labels"]):
            remove_container(api, container["Id"])
            removed["containers"] += 1
    for network in api.networks(filters={"label": label}):
        if unwanted(network["Labels"]):
            with suppress(APIError):
                api.remove_network(network["Id"])
                removed["networks"] += 1
    whole = {marker["Labels"][POINTS_TO] for marker in api.volumes({"label": POINTS_TO})["Volumes"] or ()}
    for volume in api.volumes({"label": label})["Volumes"] or ():
        if volume["Name"] not in whole and unwanted(volume["Labels"]):
            with suppress(APIError):
                api.remove_volume(volume["Name"])
                removed["volumes"] += 1
    return removed


def remove_orphans(api: APIClient) -> Counter[str]:
    """What dead processes of this machine left. Another machine's may be alive."""
    return remove_labelled(api, RUNNER_LABEL, lambda labels: not is_alive(labels[RUNNER_LABEL]))


def remove_caches(api: APIClient) -> Counter[str]:
    """The volumes and images that vero can make again."""
    if api.containers(filters={"label": RUNNER_LABEL}):
        raise VeroError(
            "A run is using this engine, and needs its caches. Try again when it has ended.", "busy"
        )
    removed: Counter[str] = Counter()
    for marker in api.volumes({"label": [CACHE_LABEL, POINTS_TO]})["Volumes"] or ():
        with suppress(APIError):
            with suppress(NotFound):
                api.remove_volume(marker["Labels"][POINTS_TO])
            api.remove_volume(marker["Name"])
            removed["volumes"] += 1
    tags = [tag for image in api.images() for tag in image["RepoTags"] or ()]
    for tag in [tag for tag in tags if tag == EMPTY_IMAGE or tag.startswith(f"{BUILT}:")]:
        with suppress(APIError):
            api.remove_image(tag)
            removed["images"] += 1
    return removed


if __name__ == "__main__":
    with closing(connect()) as engine:
        # A request that was on its way when the runner died may still create something.
        for _ in range(_ROUNDS):
            remove_labelled(engine, f"{RUNNER_LABEL}={sys.argv[1]}", lambda _: True)
            time.sleep(_PAUSE_SECONDS)
