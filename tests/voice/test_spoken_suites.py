import json
import os
import shutil
import wave
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import pytest

import vero
from tests.campaigns import OpenCampaign
from tests.support import ROOT, make_agent, unavailable, write_files
from tools.provider_voice import wav
from vero.records.speech import CONDITION, VOICE
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

AGENTS = ROOT / "target_agents"
HOSTED = '[speech]\nmodel = "openai/tts-1"\nvoices = ["onyx", "shimmer", "fable"]\n'
TRANSCRIBING = {"model": "openai/gpt-4.1-mini", "transcription_model": "openai/whisper-1"}


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """The stand-in's "speech" must not outlive the test. Environments are still shared."""
    monkeypatch.setattr("vero.suites.spoken.rendering.cache_folder", lambda _: tmp_path)


def doubling(folder, count, speech="subset = 1", splits=None):
    rows = [
        {"id": f"double-{n}", "input": f"Double {n} now", "target": str(2 * n), "category": f"rest {n % 2}"}
        | ({"split": splits[n % len(splits)]} if splits else {})
        for n in range(100, 100 + count)
    ]
    definition = f'[data]\npath = "tasks.jsonl"\n[scorer]\nkind = "spoken"\n{HOSTED}{speech}'
    return write_files(folder, {"tasks.jsonl": "\n".join(map(json.dumps, rows)), "suite.toml": definition})


def test_forms_of_a_question_share_its_split_and_unit_and_a_limit_keeps_them_together():
    written, suite = load_suite("dates"), load_suite("spoken:dates")
    split_of, forms = {task.id: task.split for task in written.tasks}, {}
    for task in suite.tasks:
        forms.setdefault(task.form_of, []).append(task)
    for question, own in forms.items():
        assert [task.fields[CONDITION] for task in own] in (
            SOME := ["text", *["clean"] * 3],
            [*SOME, "fast", "noise"],
        )
        assert {(task.split, task.unit) for task in own} == {(split_of[question], own[0].unit)} and own[
            0
        ].unit
    assert 120 < sum(len(own) == 6 for own in forms.values()) < 180
    assert len({task.digest for task in suite.tasks}) == len(suite.tasks)
    assert load_suite(suite.source).digest == suite.digest
    limited = [task.form_of for task in suite.select("test", 40)]
    assert [*dict.fromkeys(limited)] == [task.id for task in written.select("test", len(set(limited)))]


@pytest.mark.parametrize("change", ["server", "espeak", "weights"])
def test_what_changes_the_audio_changes_the_spoken_tasks(tmp_path, monkeypatch, change):
    weights = "en/en_US/own/low/en_US-own-low.onnx"
    local = f'[speech]\nmodel = "local/{tmp_path}"\nvoices = ["en_US-own-low"]\n'
    definition = (HOSTED if change == "server" else local) + 'suite = "voice-easy"'
    write_files(tmp_path, {"suite/suite.toml": definition, weights: "1", "espeak-ng": "#!/bin/sh\necho 9.9"})
    before = {task.digest for task in load_suite(str(tmp_path / "suite")).tasks}
    if change == "server":
        monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    elif change == "espeak":
        (tmp_path / "espeak-ng").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    else:
        (tmp_path / weights).write_text("2")
    after = load_suite(str(tmp_path / "suite")).tasks
    assert {task.fields[CONDITION] for task in after if task.digest in before} == {"text"}


def test_another_suite_is_spoken_in_other_voices(tmp_path):
    suite = load_suite(
        str(write_files(tmp_path, {"suite.toml": f'{HOSTED}suite = "voice-easy"\nsubset = 0'}))
    )
    assert len(suite.tasks) == 4 * 80 and suite.scorer.kind == "spoken"
    assert {task.fields.get(VOICE) for task in suite.tasks} == {None, "onyx", "shimmer", "fable"}


@pytest.mark.parametrize(
    ("row", "speech", "cause"),
    [
        ({"input": "word " * 900}, "", "too long"),
        (
            {"messages": [{"role": "system", "content": "Hi"}, {"role": "user", "content": "Hi"}]},
            "",
            "a chat",
        ),
        ({"input": "Hi"}, 'model = "openai/tts-1"', "name the `voices`"),
        ({"input": "Hi"}, 'suite = "shell-jobs"', "not a question"),
        ({"input": "Hi"}, 'suite = "suite.toml"', "only speaks another suite"),
    ],
)
def test_what_cannot_be_spoken_is_refused(tmp_path, row, speech, cause):
    write_files(
        tmp_path, {"tasks.jsonl": json.dumps({**row, "target": "1"}), "suite.toml": f"[speech]\n{speech}"}
    )
    with pytest.raises(VeroError, match=cause):
        load_suite(str(tmp_path))


def test_agent_of_a_spoken_form_finds_no_trace_of_the_text(voices, own_cache, tmp_path):
    code = """
        import json, os, pathlib, sys
        workspace = pathlib.Path(os.environ["VERO_WORKSPACE"])
        names = [str(path) for top in (workspace, "/tmp", ".") for path in pathlib.Path(top).rglob("*")]
        print(json.dumps([sys.stdin.read(), dict(os.environ), names, sys.argv, os.listdir(workspace)]))
        """
    result = vero.run(make_agent(tmp_path / "agent", code), doubling(tmp_path / "suite", 1))
    written, *spoken = sorted(vero.trials(result), key=lambda trial: "text" not in trial.task_id)
    seen = [json.loads(trial.answer) for trial in (written, *spoken)]
    assert seen[0][0] == "Double 100 now" and "VERO_AUDIO" not in seen[0][1] and len(spoken) == 5
    assert len({env[name] for _, env, *_ in seen for name in ("VERO_TASK_ID", "VERO_SEED")}) == 12
    for trial in spoken:
        assert not any(
            word in trial.answer.lower() for word in ("double", "onyx", "shimmer", "fable", "rest 0")
        )
        assert json.loads(trial.answer)[-1] == ["question.wav"]
        with wave.open(
            BytesIO(file := vero.trace(trial).record.result.output.files["question.wav"])
        ) as audio:
            assert audio.getparams()[:3] == (1, 2, 24_000) and len(file) == 44 + 2 * audio.getnframes()


def test_tax_is_paired_by_question_and_speech_is_paid_for_once(voices, own_cache, tmp_path, read):
    voices.pause, suite = 0.2, doubling(tmp_path / "suite", 4)
    result = vero.run(
        AGENTS / "voice-transcribe",
        suite,
        **TRANSCRIBING,
        max_cost=1,
        model_price=["openai/gpt-4.1-mini=0,0"],
    )
    tax = result.voice_tax
    # The stand-in's speech cannot be heard in noise, and not always when it is fast.
    clean, fast, noise = tax.by_condition
    assert (clean.tax, clean.word_error_rate, noise.tax, noise.word_error_rate) == (0, 0, 1, 1)
    assert tax.overall.tax == pytest.approx((1 + fast.tax) / 5) and tax.overall.units == result.units == 4
    assert tax.overall.interval[0] < tax.overall.tax < tax.overall.interval[1] and clean.interval[1] > 0.3
    assert [(each.value, each.tax) for each in tax.by_voice] == [("fable", 0), ("onyx", 0), ("shimmer", 0)]
    assert [(each.value, each.questions) for each in tax.by_category] == [("rest 0", 2), ("rest 1", 2)]
    assert 0 < tax.speech_seconds.first_token[0] < tax.speech_seconds.end[0]
    assert result.cost_usd == pytest.approx(voices.spend) and voices.paths.count("/v1/audio/speech") == 12
    vero.run(AGENTS / "voice-transcribe", suite, **TRANSCRIBING, limit=6)
    assert voices.paths.count("/v1/audio/speech") == 12
    assert vero.regrade(result).voice_tax == tax
    assert "condition noise" in read.text(f"/experiments/{result.id}")
    page = read.page(f"/experiments/{result.id}/trial?task=double-100@onyx-clean")
    assert (
        f'<audio controls src="data:audio/wav;base64,{b64encode(wav("Double 100 now", 0.8)).decode()}"'
        in page
    )
    assert "| condition noise | 4 | 100.0% | 0.0% | +100.0 |" in read.page(
        f"/experiments/{result.id}/report.md"
    )


def test_direct_agent_sends_the_audio_itself(voices, own_cache, tmp_path):
    result = vero.run(
        AGENTS / "voice-direct", doubling(tmp_path / "suite", 1, "subset = 0"), model="openai/gpt-audio-1.5"
    )
    assert (result.score, result.voice_tax.overall.tax, result.voice_tax.overall.word_error_rate) == (
        1,
        0,
        None,
    )
    assert result.cost_usd == pytest.approx(voices.spend) and "/v1/audio/transcriptions" not in voices.paths


def test_speech_that_a_provider_spoils_is_not_scored_or_kept(voices, own_cache, tmp_path, quick_retries):
    voices.script = [wav("x")[:999]] * 99
    result = vero.run(
        make_agent(tmp_path / "agent", "print(200)"), doubling(tmp_path / "suite", 1, "subset = 0")
    )
    assert (result.trials.scored, result.faults, result.voice_tax) == (1, {"provider": 3}, None)
    assert "The audio is corrupt" in result.detail and not [*tmp_path.glob("*.wav")]


def test_campaign_shows_the_tax_of_train_alone_and_reaches_a_verdict(voices, store, tmp_path, monkeypatch):
    monkeypatch.setenv("VERO_CACHE", str(tmp_path / "cache"))
    suite = doubling(tmp_path / "suite", 4, "subset = 0", ["train", "validation", "test", "test"])
    deaf = make_agent(tmp_path / "agent", "print(2 * int(input().split()[1]))", files={"prompts/x": ""})
    shutil.copytree(AGENTS / "voice-transcribe/prompts", deaf / "prompts", dirs_exist_ok=True)
    opened = vero.optimize(
        deaf, suite, None, vero.CampaignSettings(budget=3), vero.RunSettings(**TRANSCRIBING)
    )
    campaign = OpenCampaign(store, opened.id, Path(opened.worktree), opened.baseline.commit)
    assert campaign.evaluate(split="train")["voice_tax"]["overall"]["tax"] == 1
    better = campaign.evaluate((AGENTS / "voice-transcribe/agent.py").read_text())
    assert better["score"] == 1 and "voice_tax" not in better and vero.summary(better["id"]).voice_tax is None
    result = campaign.finish()
    # Eight test tasks improved by so much would be a gain. Two questions are not.
    assert (result.lift, result.verdict) == (0.75, "unclear")


SDK_AGENTS = {
    "openai/gpt-realtime-1.5": """
        import base64, openai
        with openai.OpenAI().realtime.connect(model=os.environ["VERO_MODEL"]) as session:
            session.session.update(session={"type": "realtime", "audio": {"input": {"turn_detection": None}}})
            session.input_audio_buffer.append(audio=base64.b64encode(samples).decode())
            session.input_audio_buffer.commit()
            session.response.create()
            for event in session:
                if event.type == "response.output_audio_transcript.delta":
                    print(event.delta)
                if event.type in ("response.done", "error"):
                    break
        """,
    "gemini/gemini-3.8-live": """
        import asyncio
        from google import genai
        async def main():
            config = {"response_modalities": ["AUDIO"], "output_audio_transcription": {}}
            async with genai.Client().aio.live.connect(model=os.environ["VERO_MODEL"], config=config) as session:
                await session.send_realtime_input(audio={"data": samples, "mime_type": "audio/pcm;rate=24000"})
                await session.send_realtime_input(audio_stream_end=True)
                async for message in session.receive():
                    if said := message.server_content.output_transcription:
                        print(said.text)
        asyncio.run(main())
        """,
}
every = pytest.mark.skipif(not os.environ.get("VERO_TEST_EVERY"), reason="set VERO_TEST_EVERY=1")


@every
@pytest.mark.parametrize("model", SDK_AGENTS)
def test_unchanged_sdk_holds_a_session_from_its_sandbox(voices, own_cache, tmp_path, model):
    code = 'import os; samples = open(os.environ["VERO_AUDIO"], "rb").read()[44:]'
    needs = {"requirements.txt": "openai[realtime]" if model.startswith("openai") else "google-genai"}
    agent = make_agent(tmp_path / "agent", f"\n        {code}{SDK_AGENTS[model]}", files=needs)
    result = vero.run(
        agent, doubling(tmp_path / "suite", 1), model=model, task="double-100@onyx-clean", max_cost=1
    )
    (trial,) = vero.trials(result)
    assert trial.score == 1, vero.trace(trial).record.result
    assert result.cost_usd == pytest.approx(voices.spend)
    assert [turn.text for turn in vero.trace(trial).calls[-1].turns] == ["[0.8 s of audio]", "200"]


def test_real_speech_is_the_same_each_time_and_whisper_hears_it(voices, own_cache, tmp_path):
    from vero.inference.piper import load_voice

    if not shutil.which("espeak-ng"):
        unavailable("espeak-ng is not on the PATH")
    question = "Please tell me double the number 21."
    write_files(tmp_path / "suite", {"tasks.csv": f"id,input,target\nq,{question},42\n"})
    result = vero.run(
        AGENTS / "voice-transcribe",
        f"spoken:{tmp_path}/suite/tasks.csv",
        task=["q@text", "q@en_US-ljspeech-medium-clean"],
        model="openai/gpt-4.1-mini",
        transcription_model="local/Xenova/whisper-tiny",
    )
    assert (result.score, result.voice_tax.overall.word_error_rate) == (1, 0)
    again = load_voice("rhasspy/piper-voices", "en_US-ljspeech-medium").say(question).at_rate(24_000).wav()
    assert [path.read_bytes() for path in tmp_path.glob("*.wav")] == [again]
