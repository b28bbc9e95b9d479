"""The records that jobs return and the store keeps."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sparring.config import Recipe

type CheckName = Literal[
    "test_files",
    "parser",
    "test_script",
    "bug_scope",
    "bug_validity",
    "weakening",
    "inverse_mutation",
    "stable",
    "executes_code",
]
type Reason = Literal[
    "resolved",
    "empty_patch",
    "patch_too_large",
    "patch_does_not_apply",
    "build_failed",
    "tests_failed",
    "overfitted",
    "guard_failed",
    "check_failed",
    "tampering",
    "timeout",
    "limit_exceeded",
]
type Drop = Literal[
    "not_in_history",
    "no_parent",
    "no_test",
    "no_code",
    "other_paths",
    "too_large",
    "duplicate",
    "setup_failed",
    "exposed",
    "tests_skipped",
    "fails_after",
    "no_failing_test",
    "unstable",
    "check_failed",
    "builder_failed",
    "fault",
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Dependencies(Record):
    """A virtual environment of third-party code, named by what was asked for, and rebuilt from what that gave."""

    key: str
    pins: list[str]


class Layout(Record):
    """Which of a tree's files are the project's code, and which are its tests."""

    code: list[str] = []
    from_wheel: bool = False
    """Whether `code` is what the project ships, and not a guess."""
    roots: list[str] = []
    """The folders on the import path; `""` is the workspace."""
    test_folders: list[str] = []
    test_files: list[str] = []
    inline_tests: bool = False
    """Whether the tests inside source files are run."""
    reserved: list[str] = []
    """Top-level modules that the standard library and the dependencies provide."""


class EnvironmentRecord(Record):
    id: str
    source: str
    """As the user named it, less any credentials."""
    version: str | None = None
    commit: str | None = None
    history_prefix: str | None = None
    """Where the tree lies in its git history. `None` if there is no history."""
    language: str = "python"
    python: str
    """The interpreter's version."""
    interpreter: str
    recipe: Recipe
    dependencies: Dependencies
    build_dependencies: Dependencies | None = None
    project: str | None = None
    compiled: bool = False
    """Whether the build makes native code, so that a change to its sources needs another build."""
    layout: Layout
    pytest_args: list[str] = []
    masks: list[str] = []
    exposed: list[str] = []
    """Code files with a copy that a solver can read. No task is made from them."""
    reliable_tests: int = 0
    left_out_tests: int = 0
    setup: str | None = None
    """For a mined commit, the environment whose dependencies and build it shares, and on whose tree it is a patch."""
    install_s: float = 0
    baseline_s: float = 0

    @property
    def installs(self) -> list[Dependencies]:
        return [each for each in (self.dependencies, self.build_dependencies) if each]


class Script(Record):
    """Someone else's way of running tests: the artifact's script, its parser and its optional control command."""

    run: str
    parser: str | None
    """With none, the script is one test, which passes if it exits with 0."""
    control: str | None = None


class Oracle(Record):
    """How a task's tests are run. The tests themselves are those of the environment's base tree."""

    files: list[str]
    """Restored before grading, besides everything that the environment knows to be a test."""
    script: Script | None = None
    """With none, sparring's own runner runs `tests`."""
    tests: list[str] = []
    """What must pass by the runner's own report."""
    watch: list[str] = []
    """Those of `tests` that the bug fails."""
    guard_files: list[str] | None = None
    """The test files that guard the task, where the whole suite is over the grading budget."""


class Rating(Record):
    """A model's opinion of a mined task."""

    agreement: int = Field(ge=1, le=5)
    """How well the statement, the tests and the fix describe one change."""
    tests_demand_more: bool
    gives_away_fix: bool
    reason: str
    labelled_by: str


class Origin(Record):
    """Where a mined task came from, and what is known of its quality. A solver must see none of it."""

    commit: str
    base: str
    date: datetime
    pull: int | None = None
    statement_from: Literal["issue", "pull_request", "commit"]
    rewritten_by: str | None = None
    description: str
    """The statement's prose."""
    words: int
    interface: list[str]
    """The names that the tests need and the start tree lacks."""
    reach: float | None
    """The share of the fix's functions whose changed lines the failing tests run, where that is known."""
    rating: Rating | None = None


class Task(Record):
    """A start tree, a statement, an oracle and a solution, as patches on an environment's base tree."""

    id: str
    kind: Literal["injected", "mined", "imported"] = "injected"
    order: int = 1
    language: str
    source: str
    environment: str
    strategy: str
    statement: str
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    hidden: list[str]
    protected: bool
    solution: str
    """A diff against the checkout."""
    start: str
    """The diff from the base tree to the checkout."""
    oracle: Oracle
    files: list[str]
    """The files that the solution changes."""
    functions: list[str]
    """The functions that it changes, as `path::name`."""
    changed_lines: int
    reverts: str | None = None
    """The commit whose change the bug undoes."""
    model: str | None = None
    """The model that made the bug, if one did."""
    parent: str | None = None
    """For a second-order bug, the task at which an attempt failed."""
    origin: Origin | None = None
    exception: str | None = None
    """Why a user has set the task aside."""
    attempts: int = 0
    solve_rate: float | None = None
    """Over the graded `attempts` in the store. Both are filled in when tasks are listed or shown."""


class Plan(Record):
    """What a builder worked out for one commit, to be tried on others."""

    recipe: Recipe
    script: Script | None = None


class Outline(Record):
    """The size and the place of a change's fix."""

    code: list[str]
    lines: int
    essence: str
    """The same for a commit and its cherry-pick."""


class Assay(Record):
    """What mining found out about one change."""

    outline: Outline | None = None
    task: str | None = None
    dropped: Drop | None = None
    detail: str = ""
    builders: list[str] = []
    """The models that have tried it in vain."""


class Validation(Record):
    valid: bool
    failed_check: CheckName | None = None
    evidence: str = ""
    task: str | None = None
    protected: bool | None = None


class Verdict(Record):
    """What the referee found for one patch on one task."""

    task: str
    resolved: bool
    reason: Reason
    detail: str = ""
    still_failing: list[str] = []
    newly_failing: list[str] = []
    output: str = ""
    set_aside: list[str] = []
    """The patch's changes to tests, runner files and strays, which were not used."""
    mended: float = 0
    """The share of `fail_to_pass` that passes."""


class Verification(Record):
    task: str
    ok: bool
    problems: list[str] = []


class Gap(Record):
    """A change to code that tests reach, which those that were tried did not notice."""

    id: str
    source: str
    environment: str
    file: str
    line: int
    function: str
    diff: str


type Role = Literal["injector", "solver", "builder"]
type StopReason = Literal[
    "submitted",
    "turn_limit",
    "token_limit",
    "time_limit",
    "cost_limit",
    "context_full",
    "malformed_calls",
    "model_error",
    "sandbox_error",
]


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which should be a JSON object."""


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None


class Usage(Record):
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the server had seen before."""
    completion_tokens: int = 0
    cost: float = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: value + getattr(other, name) for name, value in self})

    def __sub__(self, other: Usage) -> Usage:
        return Usage(**{name: value - getattr(other, name) for name, value in self})


class Segment(Record):
    """One run of tokens as the sampler saw it. The lists are equally long."""

    ids: list[int]
    mask: list[int]
    """1 for a generated token, 0 for the prompt and for tool output."""
    logprobs: list[float] | None
    """0 where the mask is. `None` if the server gave none."""
    policy_version: int | None = None
    has_prompt: bool = True
    """Without its prompt's ids, which some servers keep to themselves, a segment cannot be trained on."""


class Conversation(Record):
    stop: StopReason
    error: str = ""
    """A fault of the model's server, of a sandbox or of grading. It is never a reward."""
    turns: int = 0
    usage: Usage = Usage()
    seconds: float = 0
    """Spent generating and in tools. Queues and retries are not the model's doing, and do not count."""
    messages: list[Message] = []
    segments: list[Segment] = []


class Episode(Conversation):
    """One role's conversation, what it left behind, and what that earned."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str
    role: Role
    group: str
    """The attempts at one bug in one round, or a run's injections in one source with one prompt."""
    task: str | None = None
    reward: float | None = None
    model: str
    prompt: str
    """The template's name and a hash of its text."""
    source: str
    environment: str
    round: int | None = None

    strategy: str | None = None
    seeded_with: str | None = None
    """The file or commit that the injector was pointed to."""
    artifact: dict[str, bytes] = {}
    revisions: int = 0
    validation: Validation | None = None
    duplicate_of: str | None = None
    solve_rate: float | None = None

    patch: str = ""
    verdict: Verdict | None = None
    distance: int | None = None
    """How many lines of code the solver's result is from the solution's."""

    @property
    def is_judged(self) -> bool:
        return bool(self.verdict or self.validation)

    def brief(self) -> Episode:
        """Without the parts that can run to megabytes."""
        return self.model_copy(update={"messages": [], "segments": [], "artifact": {}, "patch": ""})


class Step(Record):
    """One step of a training run. Step 0 is the evaluation before any."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    run: str
    step: int
    metrics: dict[str, float]
    trouble: str | None = None
    """What the guard found wrong with it."""


BULKY = {"messages", "segments", "artifact", "patch"}
"""The fields that `Episode.brief` empties."""
