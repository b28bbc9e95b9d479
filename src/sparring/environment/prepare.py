"""Making an environment from a source, with no configuration."""

import re
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from pathlib import Path

from sparring.config import Config, Recipe
from sparring.environment import baseline, copies, dependencies, interpreters, layout, pytest_options, requirements
from sparring.environment.dependencies import PROJECT, Installer
from sparring.environment.environment import OUTPUTS, REACH, SUITE, Environment
from sparring.environment.interpreters import Interpreter
from sparring.environment.layout import Roles
from sparring.environment.log import Log, ending
from sparring.environment.manifests import Manifests
from sparring.environment.project import Build, Builder, BuildError
from sparring.environment.requirements import Declared, Wanted
from sparring.environment.sources import Fetched, Source, keep_history
from sparring.errors import InputError, some
from sparring.progress import Progress
from sparring.records import Dependencies, EnvironmentRecord, Layout
from sparring.sandbox import WORKSPACE, system
from sparring.trees import File, Snapshot, Tree, text_of


def log_of(home: Path, environment: str) -> Log:
    return Log(home / "logs" / f"{environment}.log")


def install(
    name: str,
    source: Source,
    fetched: Fetched,
    recipe: Recipe,
    folder: Path,
    home: Path,
    config: Config,
    progress: Progress,
    as_of: date | None = None,
) -> EnvironmentRecord:
    """Install the dependencies and build the project whose snapshot is in `folder`."""
    started, log, tree = time.monotonic(), log_of(home, name), fetched.tree
    log.path.unlink(missing_ok=True)
    if not tree:
        raise InputError(f"{source.label} has no files.")
    keep_history(fetched, folder)
    manifests = Manifests(tree)
    interpreter = interpreters.choose(manifests, recipe.python, fetched.date)
    installer = Installer(home, interpreter, config, log, progress, as_of, recipe.credentials)
    builder = Builder(interpreter.path, config, recipe, fetched.version)
    tools, build = (
        _build_wheel(installer, builder, manifests) if manifests.is_package and not recipe.build else (None, Build())
    )
    declared = build.declared or Declared.from_manifests(manifests)
    found = layout.first_guess(tree, build.shipped, build.roots, recipe)
    installed = installer.install(wanted(manifests, declared, recipe, found), declared.name, recipe.install, tree)
    venv = dependencies.folder_of(home, installed)
    if recipe.build:
        try:
            build = builder.in_place(venv, tree, recipe.build)
        except BuildError as error:
            log.command([recipe.build], error.result)
            raise InputError(f"`build` in sparring.toml failed:{log.quote(error.result.output)}") from error
    import_path = "".join(f"{WORKSPACE}/{root}".rstrip("/") + "\n" for root in found.roots)
    Snapshot.write(folder / OUTPUTS, {**build.outputs, f"{PROJECT}/site/roots.pth": File(import_path.encode())}.items())
    provided = {path.name.partition(".")[0] for path in venv.glob("lib/python3*/site-packages/*")}
    reserved = sorted({*sys.stdlib_module_names, *provided, "sparring_target", "pytest", "_pytest"})
    return EnvironmentRecord(
        id=name,
        source=source.label,
        version=fetched.version,
        commit=fetched.commit,
        history_prefix=fetched.history_prefix,
        python=interpreter.version,
        interpreter=str(interpreter.path),
        recipe=recipe,
        dependencies=installed,
        build_dependencies=tools if build.compiled else None,
        project=declared.name,
        compiled=build.compiled,
        layout=found.model_copy(update={"reserved": [name for name in reserved if name.isidentifier()]}),
        install_s=time.monotonic() - started,
    )


def wanted(manifests: Manifests, declared: Declared, recipe: Recipe, found: Layout) -> Wanted:
    tree, roles = manifests.tree, Roles(found, manifests.tree)
    test_code = "\n".join(text_of(tree, path) for path in tree if path.endswith(".py") and roles.of(path) == "test")
    return requirements.choose(manifests, declared, recipe, test_code)


def with_interpreter(record: EnvironmentRecord, home: Path) -> EnvironmentRecord:
    """If its Python is gone, the record with another of that version, for which it must be installed again."""
    if Path(record.interpreter).exists():
        return record
    found = interpreters.require(record.python.rpartition(".")[0])
    dependencies.remove(home, record.installs)
    return record.model_copy(update={"interpreter": str(found.path)})


def restore(env: Environment, progress: Progress) -> None:
    """Install the dependencies again, if they were removed."""
    record = env.record
    interpreter = Interpreter(Path(record.interpreter), record.python)
    log = log_of(env.home, record.id)
    installer = Installer(env.home, interpreter, env.config, log, progress, credentials=record.recipe.credentials)
    installer.restore(record.dependencies, record.project, record.recipe.install, env.base)
    if record.build_dependencies:
        installer.restore(record.build_dependencies)


def _build_wheel(installer: Installer, builder: Builder, manifests: Manifests) -> tuple[Dependencies | None, Build]:
    """A project that does not build may still run from its folder."""
    requires = manifests.build_system[0]
    tools = installer.install(Wanted(requires, [], []))
    try:
        installer.progress.step("building the project")
        with suppress(BuildError):  # Most backends need nothing more.
            return tools, builder.wheel(dependencies.folder_of(installer.home, tools), manifests.tree)
        if more := builder.requirements(dependencies.folder_of(installer.home, tools), manifests.tree):
            tools = installer.install(Wanted([*requires, *more], [], []))
        return tools, builder.wheel(dependencies.folder_of(installer.home, tools), manifests.tree)
    except BuildError as error:
        installer.log.command(["building the project"], error.result)
        installer.progress.note(f"the project does not build, so it runs from its folder (see {installer.log.path})")
        return None, Build()


def plan_tests(env: Environment) -> list[str]:
    """Settle how pytest is called, in the environment's record. Returns the paths in which to discover tests."""
    record = env.record
    args, paths = pytest_options.plan(Manifests(env.base), record.layout, record.recipe)
    if any(pin.startswith("hypothesis==") for pin in record.dependencies.pins):
        args.append("--hypothesis-seed=0")
    found = record.layout.model_copy(update={"inline_tests": "--doctest-modules" in args})
    env.record = record.model_copy(update={"pytest_args": args, "layout": found})
    return paths


def survey(env: Environment, jobs: int, progress: Progress) -> EnvironmentRecord:
    """Run the baseline on a freshly installed environment, and hide the copies of its code."""
    started, log, paths = time.monotonic(), log_of(env.home, env.record.id), plan_tests(env)
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(find_copies, env)
        measured = baseline.measure(env, paths, jobs, log, progress)
    opened = measured.opened | {
        p.removeprefix(f"{WORKSPACE}/"): True for p in measured.loaded if p.startswith(WORKSPACE)
    }
    found = layout.observed(env.record.layout, env.base, measured.defining, opened)
    seen = search.result()
    needed = [copy for copy in seen if copy.is_needed(measured.loaded)]
    exposed = sorted({copy.holds for copy in needed if copy.holds})
    if lost := [path for path in exposed if path in measured.reach.lines]:
        progress.note(f"no tasks from {some(lost)}: a solver could read a copy that cannot be hidden")

    (env.folder / SUITE).write_text(measured.suite.model_dump_json())
    (env.folder / REACH).write_text(measured.reach.model_dump_json())
    if measured.suite.tests and measured.suite.left_out:
        reasons = ", ".join(
            f"{count} {reason}" for reason, count in Counter(measured.suite.left_out.values()).most_common()
        )
        progress.note(f"{len(measured.suite.tests)} tests pass reliably; left out: {reasons} (see {log.path})")
    try_checks(env, log)
    update = {
        "layout": found,
        "masks": sorted({path for copy in seen if copy not in needed for path in copy.mask}),
        "exposed": exposed,
        "reliable_tests": len(measured.suite.tests),
        "left_out_tests": len(measured.suite.left_out),
        "baseline_s": time.monotonic() - started,
    }
    return env.record.model_copy(update=update)


def find_copies(env: Environment) -> list[copies.Copy]:
    spec, own, found = env.spec(testing=False), system.own_python(), env.record.layout
    mounts = dict.fromkeys([*system.system_mounts(False), *system.python_mounts(own), *spec.mounts])
    return copies.find(env.base, found.code, found.roots, mounts, [*spec.masks, *system.package_folders(own)])


def try_checks(env: Environment, log: Log) -> None:
    for name, check in env.record.recipe.checks.items():
        with env.sandbox(Tree(env.base), cached=False) as box:
            result = log.command([check.run], box.run(["bash", "-c", check.run], timeout_s=env.limits.grade_s))
        if not result.ok:
            raise InputError(
                f"The check {name} fails on the untouched source ({ending(result)}), so no patch could pass it:"
                f"{log.quote(result.output)} Correct [checks.{name}] in sparring.toml, "
                "or add its tool to `extra_requirements`."
            )


def why_no_tests(env: Environment) -> InputError:
    log = log_of(env.home, env.record.id)
    text = log.path.read_text() if log.path.exists() else ""
    output = next(iter(re.findall(r"== the tests on the untouched tree\n(.*?)\n== left out", text, re.S)), "")
    has_tests = any(env.roles.of(path) == "test" and path.endswith(".py") for path in env.base)
    if not (has_tests or env.record.left_out_tests):
        hint = (
            " Some source releases leave their tests out: try its git URL."
            if env.record.source.startswith("pypi:")
            else ""
        )
        return InputError(
            f"{env.record.source} has no Python tests, so a bug has nothing to break.{hint} If it does have some, "
            f'name their folder in sparring.toml, as pytest_args = ["checks"]. The log is {log.path}.'
        )
    return InputError(
        f"No test passes reliably in {env.record.source}, so a bug has nothing to break:{log.quote(output)} "
        "Set `extra_requirements`, `pytest_args` or `python` in sparring.toml."
    )
