"""LiteLLM's proxy on loopback in front of one model, for tests and benchmarks. It lasts as long as a `with` block.

It is installed once, into an environment of its own in vero's cache, since it pins many packages.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from tools.ollama import MODEL, NoServer, free_port, serving
from vero.system.home import cache_folder

VERSION = "1.108.22"


def proxy(ollama_url):
    return proxy_of(MODEL, {"model": f"ollama_chat/{MODEL}", "api_base": ollama_url})


@contextmanager
def proxy_of(name, model):
    """Gives the proxy's address and its key."""
    port, key = free_port(), f"sk-{secrets.token_hex(12)}"
    config = {
        "model_list": [{"model_name": name, "litellm_params": model}],
        "litellm_settings": {"drop_params": True},
    }
    with tempfile.TemporaryDirectory(prefix="vero-litellm-") as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "LITELLM_MASTER_KEY": key,
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_TELEMETRY_DISABLED": "True",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_LOCAL_BLOG_POSTS": "True",
            "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
            "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
        }
        flags = f"--config config.yaml --host 127.0.0.1 --port {port}"
        url = f"http://127.0.0.1:{port}"
        with serving([_installed(), *flags.split()], environment, Path(folder), f"{url}/health/liveliness"):
            yield url, key


def _installed():
    folder = cache_folder() / f"litellm-proxy-{VERSION}"
    program, uv = folder / "bin" / "litellm", find_uv_bin()
    steps = [
        [uv, "venv", "--clear", "--python", sys.executable, folder],
        [uv, "pip", "install", "--python", folder / "bin" / "python", f"litellm[proxy]=={VERSION}"],
    ]
    with FileLock(f"{folder}.lock"):
        for step in () if program.exists() else steps:
            if (done := subprocess.run(step, capture_output=True, text=True)).returncode:
                raise NoServer(f"LiteLLM's proxy could not be installed: {done.stderr[-2000:]}")
    return program
