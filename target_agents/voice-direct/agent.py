"""A voice agent in one step: the audio goes to a model that can hear it."""

import base64
import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def question() -> dict:
    if spoken := os.environ.get("VERO_AUDIO"):
        data = base64.b64encode(Path(spoken).read_bytes()).decode()
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
    return {"type": "text", "text": sys.stdin.read().strip()}


def answer() -> str:
    system = (Path(__file__).parent / "prompts/system.md").read_text(encoding="utf-8").strip()
    model = os.environ["VERO_MODEL"]
    turns = [{"role": "system", "content": system}, {"role": "user", "content": [question()]}]
    body = {"model": model, "stream": True, "messages": turns}
    if model.startswith("openai/") and "audio" in model:
        # These refuse a call with no audio in or out. So every form, written too, gets a spoken reply.
        body |= {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}
    headers = {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    call = Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
    try:
        chunks = [json.loads(line[5:]) for line in urlopen(call) if line.startswith(b"data: {")]
    except HTTPError as refusal:
        sys.exit(f"The model call failed with status {refusal.code}: {refusal.read().decode()}")
    deltas = [choice["delta"] for chunk in chunks for choice in chunk.get("choices", ())]
    return "".join(d.get("content") or (d.get("audio") or {}).get("transcript") or "" for d in deltas)


if __name__ == "__main__":
    print(answer().strip())
