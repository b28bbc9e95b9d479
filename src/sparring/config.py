"""`sparring.toml`: what it may hold, and how the files that apply to a source combine."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from sparring.errors import InputError

FILE_NAME = "sparring.toml"
MB = 1 << 20
Command = Annotated[str, Field(pattern=r"\S")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Limits(Section):
    """Ceilings for one sandbox, and for what users hand in."""

    test_s: PositiveFloat = 90
    grade_s: PositiveFloat = 300
    install_s: PositiveFloat = 1800
    baseline_s: PositiveFloat = 1800
    memory_mb: PositiveInt = 4096
    processes: PositiveInt = 512
    disk_mb: PositiveInt = 2048
    output_mb: PositiveInt = 64
    patch_mb: PositiveInt = 64
    artifact_mb: PositiveInt = 16


class Thresholds(Section):
    min_passing_tests: PositiveInt = 5
    min_changed_files: PositiveInt = 1
    min_failing_tests: PositiveInt = 1
    tasks_per_function: PositiveInt = 3
    script_repeats: PositiveInt = 5
    """A test that flips half of the time gets past each repeat one time in four."""


class Check(Section):
    """A command that a patch must pass besides the tests."""

    run: Command
    max_slowdown: float | None = Field(None, gt=1)


class Service(Section):
    """A server that the tests need, started inside their sandbox."""

    run: Command
    ready: Command
    ready_s: PositiveFloat = 60


class Recipe(Section):
    """How a source is set up and tested. Whatever is left out is worked out from the source."""

    python: str | None = Field(None, pattern=r"^3\.\d+(\.\d+)?$")
    requirements: list[str] | None = None
    extra_requirements: list[str] = []
    install: str | None = None
    credentials: bool = True
    """Whether `install` gets the package index's credentials."""
    build: str | None = None
    pytest_args: list[str] | None = None
    doctests: bool | None = None
    code: list[str] = []
    tests: list[str] = []
    env: dict[str, str] = {}
    control: str | None = None
    checks: dict[str, Check] = {}
    services: dict[str, Service] = {}

    def under(self, other: Recipe) -> Recipe:
        """With the other's settings laid over these, key by key."""
        layers = (each.model_dump(include=set(Recipe.model_fields), exclude_unset=True) for each in (self, other))
        return Recipe(**{key: value for layer in layers for key, value in layer.items()})


class Endpoint(Section):
    """How a model is reached and what it charges. None of this changes what it answers."""

    base_url: str | None = None
    api_key_env: str | None = None
    """The variable that holds the key. The key itself is never a setting."""
    requests: PositiveInt = 64
    retries: NonNegativeInt = 6
    timeout_s: PositiveFloat = 600
    token_ids: bool = True
    input_price: NonNegativeFloat = 0
    """For a million tokens, as are the other prices."""
    cached_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat = 0


class Player(Endpoint):
    """The model that plays a role, its sampling, and its budget for one episode."""

    name: str | None = None
    tool_format: Literal["native", "text"] = "native"
    temperature: NonNegativeFloat = 1
    top_p: float = Field(1, gt=0, le=1)
    reply_tokens: PositiveInt = 16384
    extra_body: dict[str, JsonValue] = {}
    max_turns: PositiveInt = 128
    max_tokens: PositiveInt = 200_000
    """Generated tokens."""
    max_seconds: PositiveFloat = 3600
    max_cost: PositiveFloat | None = None
    command_s: PositiveFloat = 120
    output_chars: int = Field(16_000, ge=100)


class Rules(Section):
    """The rules of self-play."""

    reward: Literal["solve_rate", "consistency", "dense"] = "solve_rate"
    alpha: float = Field(0.8, ge=0, le=1)
    duplicate_reward: float | None = Field(None, allow_inf_nan=False)
    revisions: NonNegativeInt = 0
    second_order: NonNegativeInt = 2
    frontier: NonNegativeInt = 0
    episodes: PositiveInt = 16
    max_run_cost: PositiveFloat | None = None
    prompts: Path | None = None


class Config(Recipe):
    """The user's whole configuration. Only `Recipe`'s keys may also come from a source's own file."""

    manual: ClassVar[str] = "docs/configuration.md"

    limits: Limits = Limits()
    thresholds: Thresholds = Thresholds()
    mounts: list[Path] = []
    sources: dict[str, Recipe] = {}
    model: Player = Player()
    injector: Player = Player()
    solver: Player = Player()
    builder: Player = Player()
    play: Rules = Rules()

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read `path`, or `./sparring.toml` if there is one."""
        if path is None and not Path(FILE_NAME).exists():
            return cls()
        path = path or Path(FILE_NAME)
        try:
            return cls.parse(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        try:
            return cls.checked(tomllib.loads(data.decode("utf-8-sig")), where)
        except UnicodeDecodeError as error:
            raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{where} is not valid TOML: {error}.") from error

    @classmethod
    def checked(cls, settings: dict[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problems = "; ".join(_problem(cls, e["loc"], e["type"], e["msg"]) for e in error.errors())
            raise InputError(f"{where}: {problems}. {cls.manual} lists the settings.") from error

    def overridden(self, **tables: dict[str, Any]) -> Self:
        """With a command's options laid over these tables. `None` stands for an option that was not given."""
        settings = self.model_dump(exclude_unset=True)
        for name, options in tables.items():
            settings[name] = settings.get(name, {}) | {k: v for k, v in options.items() if v is not None}
        try:
            return self.model_validate(settings)
        except ValidationError as error:
            problems = "; ".join(_problem(type(self), e["loc"][-1:], e["type"], e["msg"]) for e in error.errors())
            raise InputError(f"Bad option: {problems}.") from error

    def player(self, role: Literal["injector", "solver", "builder"]) -> Player:
        """`[model]`, overridden by the role's own table."""
        own: Player = getattr(self, role)
        shared = self.model.model_dump(exclude_unset=True, exclude={"api_key_env"} if own.base_url else None)
        return Player(**shared | own.model_dump(exclude_unset=True))

    def recipe_for(self, source: str, own_file: bytes | None) -> Recipe:
        """The source's own file, overridden by the user's, overridden by the user's `[sources."…"]`."""
        own = self.parse(own_file, f"{FILE_NAME} in {source}") if own_file else Recipe()
        return own.under(self).under(self.sources.get(source, Recipe()))


def _problem(root: type[Config], location: tuple[int | str, ...], kind: str, message: str) -> str:
    key = ".".join(map(str, location))
    if not location:
        return message.removeprefix("Value error, ")
    if kind.startswith("string_") and location[-1] == "python":
        return f'`{key}` should be a version in quotes, such as "3.12"'
    if kind == "string_pattern_mismatch":
        return f"`{key}` is empty, and should be a shell command"
    if kind != "extra_forbidden":
        return f"`{key}`: {message[0].lower()}{message[1:]}"
    tables: dict[str, type[Section]] = {
        f"{name}.": table
        for name, field in root.model_fields.items()
        for table in (field.annotation, *get_args(field.annotation))
        if isinstance(table, type) and issubclass(table, Section)
    } | {"": root}
    known = {name: prefix + name for prefix, table in tables.items() for name in table.model_fields}
    known |= {name: name for table in (Check, Service, Player) for name in table.model_fields}
    close = difflib.get_close_matches(str(location[-1]).lower(), known, 1)
    return f"`{key}` is not a setting" + (f" (did you mean `{known[close[0]]}`?)" if close else "")
