"""A voice agent in two steps: one model writes the question down, and another answers it."""

import json
import os
import sys
import uuid
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

PROMPTS = Path(__file__).parent / "prompts"


def post(path: str, body: bytes, kind: str) -> bytes:
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": kind}
    try:
        return urlopen(Request(os.environ["OPENAI_BASE_URL"] + path, body, headers)).read()
    except HTTPError as error:
        sys.exit(f"{path} failed with status {error.code}: {error.read().decode()}")


def transcribe(audio: Path) -> str:
    fields = {
        'name="language"': b"en",
        'name="prompt"': (PROMPTS / "vocabulary.md").read_bytes().strip(),  # Words to expect.
        f'name="file"; filename="{audio.name}"': audio.read_bytes(),
    }
    boundary, body = uuid.uuid4().hex, b""
    for name, value in fields.items():
        body += f"--{boundary}\r\nContent-Disposition: form-data; {name}\r\n\r\n".encode() + value + b"\r\n"
    body += f"--{boundary}--\r\n".encode()
    return json.loads(post("/audio/transcriptions", body, f"multipart/form-data; boundary={boundary}"))[
        "text"
    ]


def ask(question: str) -> str:
    system = (PROMPTS / "system.md").read_text(encoding="utf-8").strip()
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    request = {"model": os.environ["VERO_MODEL"], "messages": messages, "stream": True}
    lines = post("/chat/completions", json.dumps(request).encode(), "application/json").splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    return "".join(c["delta"].get("content") or "" for event in events for c in event.get("choices", ()))


if __name__ == "__main__":
    spoken = os.environ.get("VERO_AUDIO")
    print(ask(transcribe(Path(spoken)) if spoken else sys.stdin.read().strip()).strip())
