"""The injector: its workspace, its conversation, and the checking of the five files that it leaves."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sparring.agent.lanes import Cores, Lane
from sparring.agent.loop import Agent
from sparring.agent.prompts import Prompts
from sparring.agent.tools import Tools, cut
from sparring.config import MB, Config
from sparring.environment.environment import ARTIFACT_FOLDER, Environment
from sparring.environment.runs import Cold
from sparring.errors import InputError, SandboxError, tail
from sparring.git import AUTHOR, git
from sparring.records import CheckName, Episode, Task, Validation
from sparring.referee import checks
from sparring.referee.artifacts import BUG, CONTROL, FILES, PARSER, SCRIPT, WEAKENING, Artifact
from sparring.referee.tasks import make_task
from sparring.referee.workspace import open_workspace
from sparring.sandbox import Sandbox
from sparring.trees import LINK, File, Tree, walk
from sparring.workers import retried

STRATEGIES = ("direct", "removal", "history")
_FIRST_READ_BY: dict[str, CheckName] = {
    FILES: "test_files",
    PARSER: "parser",
    SCRIPT: "test_script",
    BUG: "bug_scope",
    WEAKENING: "weakening",
}
# HEAD must be the base tree, which may be a subfolder of the last commit or have changes that were not committed.
_GRAFT = """tip=$1
git diff --quiet HEAD $tip || tip=$(git commit-tree -p $tip -m 'Working tree' 'HEAD^{tree}')
git -c core.logAllRefUpdates=false update-ref HEAD $tip"""


class Judged(NamedTuple):
    validation: Validation
    task: Task | None = None


def usable_history(env: Environment) -> Path | None:
    """The history, if it leaves most of a sandbox's disk for the work."""
    if not env.history:
        return None
    size = sum((env.history / path).stat().st_size for path in walk(env.history))
    return env.history if size <= env.limits.disk_mb * MB // 4 else None


@contextmanager
def workspace(env: Environment) -> Iterator[Sandbox]:
    """The base tree, on top of a copy of its history."""
    with open_workspace(env, Tree(env.base)) as space:
        if history := usable_history(env):
            copied = (path for path in walk(history) if path.startswith("objects/") or path == "shallow")
            space.box.write((f".git/{path}", File((history / path).read_bytes())) for path in copied)
            tip = git("rev-parse", "HEAD", cwd=history).decode().strip()
            if not (result := space.box.run(["sh", "-ec", _GRAFT, "sh", tip], env=AUTHOR, timeout_s=120)).ok:
                raise SandboxError(f"The injector's copy of the history cannot be set up: {tail(result.output)}")
        yield space.box


def prompt(prompts: Prompts, config: Config, strategy: str, seed: str | None, history_prefix: str | None) -> str:
    """It says nothing of the language, or of how the tests are run."""
    thresholds = config.thresholds.model_dump(include={"min_passing_tests", "min_changed_files", "min_failing_tests"})
    told = {"artifact": ARTIFACT_FOLDER, "test_s": config.limits.test_s, "history_prefix": history_prefix}
    return prompts.render(strategy, seed=seed, **told, **thresholds)


def collect(env: Environment, box: Sandbox) -> dict[str, bytes]:
    paths = [f"{ARTIFACT_FOLDER}/{name}" for name in (*_FIRST_READ_BY, CONTROL)]
    found = box.read(paths, env.limits.artifact_mb * MB)
    return {path.rpartition("/")[2]: file.data for path, file in found.items() if file.mode != LINK}


def judge(env: Environment, files: Mapping[str, bytes], strategy: str, model: str) -> Judged:
    def checked(artifact: Artifact) -> checks.Checked:
        return checks.check(env, artifact, checks.Trial(Cold(env), artifact.oracle))

    try:
        found = retried(checked, _artifact(env, files))
    except checks.Rejection as rejection:
        evidence = rejection.evidence.encode(errors="replace").decode()
        return Judged(Validation(valid=False, failed_check=rejection.check, evidence=evidence))
    task = make_task(env, found, strategy).model_copy(update={"model": model})
    return Judged(Validation(valid=True, task=task.id, protected=task.protected, evidence=found.remark), task)


def _artifact(env: Environment, files: Mapping[str, bytes]) -> Artifact:
    """A file that is missing or unreadable fails the check that needs it first."""
    if missing := [name for name in _FIRST_READ_BY if name not in files]:
        raise checks.Rejection(
            _FIRST_READ_BY[missing[0]],
            f"{ARTIFACT_FOLDER} lacks {', '.join(missing)}. "
            f"All five must be plain files, of {env.limits.artifact_mb} MB in all at most.",
        )
    try:
        return Artifact.from_files(files)
    except InputError as error:
        unreadable = next((name for name in _FIRST_READ_BY if name in str(error)), SCRIPT)
        raise checks.Rejection(_FIRST_READ_BY[unreadable], str(error)) from error


async def inject(
    env: Environment, agent: Agent, blank: Episode, cores: Cores, revisions: int = 0
) -> tuple[Episode, Judged | None]:
    """Play the episode that `blank` describes. Up to `revisions` times, a rejected artifact goes back for mending.

    Also returns the judgement of the final artifact, if that has already been made.
    """
    strategy = blank.strategy
    assert strategy
    text = prompt(agent.prompts, env.config, strategy, blank.seeded_with, env.record.history_prefix)
    reviews: list[tuple[dict[str, bytes], Judged]] = []

    async def review() -> str | None:
        if len(reviews) >= revisions:
            return None
        files = await lane.run(collect, env, box)
        reviews.append((files, judged := await cores.run(judge, env, files, strategy, blank.model)))
        if judged.task:
            return None
        evidence = cut(judged.validation.evidence, agent.settings.output_chars)
        return f"Rejected by the check {judged.validation.failed_check}: {evidence}\nMend that, and submit again."

    fields: dict[str, Any] = {}
    try:
        async with Lane() as lane:
            box = await lane.enter(workspace(env))
            fields |= await agent.converse(text, Tools(box, agent.settings.output_chars), lane, review)
            if not fields["error"]:
                fields["artifact"] = await lane.run(collect, env, box)
    except SandboxError as error:
        fields |= {"stop": "sandbox_error", "error": str(error)}
    episode = blank.model_copy(update=fields | {"revisions": sum(not judged.task for _, judged in reviews)})
    return episode, next((judged for files, judged in reviews if files == episode.artifact), None)
