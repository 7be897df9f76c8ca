"""The plain task format: an instruction goes in, an answer comes out, and the suite's scorer grades it."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from vero.records.settings import RunSettings
from vero.records.suite import ScorerSpec, Task
from vero.records.trial import Grade, Output
from vero.sandbox.protocol import WORKSPACE
from vero.scoring.registry import make_scorer
from vero.suites.protocol import Needs
from vero.suites.trial_context import TrialContext
from vero.system.errors import VeroError

MESSAGES = "/tmp/vero-messages.json"


class Question:
    def needs(self, task: Task, scorer: ScorerSpec, settings: RunSettings) -> Needs:
        built = make_scorer(scorer)
        built.check(task)
        judged = built.needs_judge(task)
        if judged and settings.no_judges:
            raise VeroError(
                f"The scorer '{scorer.kind}' takes its score from a judge, so --no-judges leaves no score. "
                "Drop the flag, or choose another --scorer.",
                "judge_required",
            )
        return Needs(judge=judged)

    def rule(self, task: Task, scorer: ScorerSpec) -> str:
        return make_scorer(scorer).rule

    async def attempt(self, stage: TrialContext) -> Output:
        task = stage.request.task
        async with stage.agent_box(may_connect=False) as box:
            for name, source in task.files.items():
                await box.put(source, f"{WORKSPACE}/{name}")
            if task.messages:
                with NamedTemporaryFile("w", encoding="ascii") as file:
                    file.write(json.dumps(task.messages))
                    file.flush()
                    Path(file.name).chmod(0o644)
                    await box.put(Path(file.name), MESSAGES)
            env = {"VERO_MESSAGES": box.path(MESSAGES)} if task.messages else {}
            return await stage.run_agent(box, task.stdin, env=env)

    async def reference(self, stage: TrialContext) -> Output:
        return Output(answer=make_scorer(stage.request.scorer).reference(stage.request.task))

    async def verify(self, stage: TrialContext, output: Output) -> Grade:
        stage = replace(stage, request=stage.request.model_copy(update={"output": output}))
        return await make_scorer(stage.request.scorer).score(stage.request.task, output.answer, stage)
