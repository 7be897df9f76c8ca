"""Runs one form of a question. The agent of a spoken form gets the audio, and nothing that leads to the text."""

import hashlib
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from rapidfuzz.distance import Levenshtein

from vero.gateway.models import canonical
from vero.records.settings import RunSettings
from vero.records.speech import AUDIO_FILE, FIRST_TOKEN, MODEL, VOICE, WORD_ERRORS, WORDS
from vero.records.suite import ScorerSpec, Task
from vero.records.trial import Grade, Metric, Output
from vero.sandbox.protocol import WORKSPACE, Box
from vero.suites.protocol import Needs
from vero.suites.question import Question
from vero.suites.trial_context import TrialContext
from vero.system.plugins import missing_extra

INSTRUCTION = f"Answer the question in the audio file {AUDIO_FILE}."
_TRANSCRIPT = "transcript"


class Spoken(Question):
    def needs(self, task: Task, scorer: ScorerSpec, settings: RunSettings) -> Needs:
        if not all(map(find_spec, ("onnxruntime", "text_to_num"))):
            raise missing_extra("voice", "A spoken suite")
        needs, model = super().needs(task, scorer, settings), str(task.fields.get(MODEL, ""))
        if VOICE not in task.fields:
            return needs
        if model.startswith("local/"):
            from vero.inference.piper import check_espeak

            check_espeak()
            return needs
        return replace(needs, speech=canonical(model))

    async def attempt(self, stage: TrialContext) -> Output:
        from vero.suites.spoken.rendering import audio_of

        task, files = stage.request.task, {}
        if VOICE in task.fields:
            files[AUDIO_FILE] = await audio_of(task, stage.link)
            # An id can give the question away, and the seed is made from it. This one says only what the audio does.
            heard = {"id": hashlib.sha256(files[AUDIO_FILE]).hexdigest()[:16], "instruction": INSTRUCTION}
            task = task.model_copy(update=heard)
        output = await _run(replace(stage, request=stage.request.model_copy(update={"task": task})), files)
        activity = await stage.link.activity()
        facts: dict[str, Any] = {_TRANSCRIPT: activity.transcript}
        if activity.calls and output.latency is not None and not output.failure:
            facts[FIRST_TOKEN] = max(0.0, output.latency - activity.streamed_seconds)
        return output.model_copy(update={"files": files, "facts": output.facts | facts})

    async def verify(self, stage: TrialContext, output: Output) -> Grade:
        from vero.scoring.spoken_words import words_of

        grade, figures = await super().verify(stage, output), {FIRST_TOKEN: output.facts.get(FIRST_TOKEN)}
        if AUDIO_FILE in output.files and isinstance(transcript := output.facts.get(_TRANSCRIPT), str):
            said = words_of(stage.request.task.instruction)
            figures |= {WORDS: len(said), WORD_ERRORS: Levenshtein.distance(said, words_of(transcript))}
        metrics = {name: Metric(value=n) for name, n in figures.items() if isinstance(n, int | float)}
        return grade.model_copy(update={"metrics": grade.metrics | metrics})


async def _run(stage: TrialContext, audio: dict[str, bytes]) -> Output:
    task, settings, doors = stage.request.task, stage.request.settings, {}
    gemini = any(name.startswith("gemini/") for name in (settings.model or "", *settings.allow_model))
    if gemini:
        from vero.suites.spoken.gemini_port import behind_tls, trusted_certificates

        doors["gemini"] = behind_tls(stage.link.door)
    async with stage.agent_box(doors=doors) as box:
        for name, source in task.files.items():
            await box.put(source, f"{WORKSPACE}/{name}")
        env = {"VERO_AUDIO": await _put(box, audio[AUDIO_FILE], f"{WORKSPACE}/{AUDIO_FILE}")} if audio else {}
        if gemini:
            env["GOOGLE_GEMINI_BASE_URL"] = box.url("gemini").replace("http:", "https:")
            env["GEMINI_API_KEY"] = stage.link.key
            env["SSL_CERT_FILE"] = await _put(box, trusted_certificates(), "/tmp/vero-certificates.pem")
        return await stage.run_agent(box, task.stdin, env=env)


async def _put(box: Box, content: bytes, path: str) -> str:
    """Returns the path as the agent sees it."""
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        Path(file.name).chmod(0o644)
        await box.put(Path(file.name), path)
    return box.path(path)
