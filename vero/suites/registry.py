"""The task sources and task formats that vero knows."""

from vero.records.suite import Suite, Task
from vero.suites.catalogue import no_such_suite
from vero.suites.duplicates import with_units
from vero.suites.protocol import TaskFormat, TaskSource
from vero.system.errors import VeroError
from vero.system.plugins import PluginRegistry

# The first source that accepts a suite loads it. "data" accepts any path, so it is asked last.
SOURCES = PluginRegistry(
    "task source",
    "vero.task_sources",
    {
        "spoken": "vero.suites.spoken.source:SpokenSuite",
        "suite.toml": "vero.suites.tabular.source:DefinedSuite",
        "harbor": "vero.suites.harbor.source:HarborTasks",
        "repository": "vero.suites.repository.source:RepositoryTasks",
        "tau": "vero.suites.tau.source:TauTasks",
        "swe-bench": "vero.suites.repository.swe_bench.source:Instances",
        "promptfoo": "vero.suites.promptfoo.source:PromptfooConfig",
        "data": "vero.suites.tabular.source:DataFiles",
    },
)

FORMATS = PluginRegistry(
    "task format",
    "vero.task_formats",
    {
        "question": "vero.suites.question:Question",
        "spoken": "vero.suites.spoken.format:Spoken",
        "harbor": "vero.suites.harbor.format:Harbor",
        "repository": "vero.suites.repository.format:Repository",
        "tau": "vero.suites.tau.format:Retail",
        "swe-bench": "vero.suites.repository.swe_bench.format:SweBench",
    },
)


def load_suite(source: str, scorer: str | None = None) -> Suite:
    for name in sorted(SOURCES.names(), key=lambda name: name == "data"):
        candidate: TaskSource = SOURCES.load(name)()
        if candidate.accepts(source):
            try:
                suite = candidate.load(source, scorer)
                return suite.model_copy(update={"tasks": with_units(suite.tasks)})
            except RecursionError:
                raise VeroError(f"A value in {source} is nested too deeply.", "bad_data") from None
            except MemoryError:
                pass  # Leaving this block frees what was loaded, so that there is room to say so.
            raise VeroError(
                f"There is not enough memory to load {source}. A suite takes several times its unpacked size: "
                "use fewer rows, or give large inputs as attachments.",
                "bad_data",
            )
    raise no_such_suite(source)


def format_of(task: Task) -> TaskFormat:
    task_format: TaskFormat = FORMATS.load(task.format)()
    return task_format
