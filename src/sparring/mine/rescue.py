"""The builder's help for `forge`, with a source whose own recipe gives no passing tests."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from sparring.agent.lanes import Lane
from sparring.config import Recipe
from sparring.environment import prepare, sources
from sparring.environment.environment import Environment
from sparring.environment.project import BuildError
from sparring.environment.runs import Run, run_pytest
from sparring.environment.sources import Source
from sparring.errors import InputError
from sparring.mine.builder import Accepted, Commission
from sparring.mine.desk import for_builder
from sparring.mine.helper import Helper
from sparring.mine.setups import Moment, Setups
from sparring.records import Plan
from sparring.referee.checks import SEED, Rejection
from sparring.trees import Tree, digest


def work_out(helper: Helper, source: Source, failure: InputError) -> Plan:
    shelf = helper.shelf
    setups, least = Setups(source, shelf.store.home, shelf.config), shelf.config.thresholds.min_passing_tests
    with tempfile.TemporaryDirectory(dir=shelf.store.home) as folder:
        fetched = sources.fetch(source, Path(folder), shelf.progress)
        own = shelf.config.recipe_for(source.spec, fetched.config)
        moment, name = Moment(fetched.tree, fetched.version, fetched.date, fetched.commit), digest(fetched.tree)

        def set_up(recipe: Recipe) -> Environment:
            return setups.get(name, moment, own.under(recipe))

        async def accept(lane: Lane, recipe: Recipe, files: Mapping[str, bytes]) -> Accepted[Plan]:
            run = await lane.run(_whole_suite, await lane.run(partial(set_up, recipe)))
            if len(run.passed) < least:
                said = f"pytest gives {len(run.passed)} passes, and it takes {least}."
                raise Rejection("test_script", f"{said}\n{run.output(run.native)}")
            return Accepted(Plan(recipe=recipe))

        shelf.progress.step(f"asking {helper.agent.model.name} to set it up")
        told = {"failure": for_builder(str(failure)), "min_passing_tests": least}
        try:
            episode, plan = helper.commission(Commission(name, "setup", told, set_up, None, accept))
        finally:
            setups.register(shelf.store)
    if not plan:
        raise InputError(f"{failure}\nThe builder did no better: see `sparring show {episode.id}`.")
    shelf.store.add_plan(source.address, plan)
    return plan


def _whole_suite(env: Environment) -> Run:
    request = {"tests": None, "paths": prepare.plan_tests(env), "explain": True}
    try:
        with env.sandbox(Tree(env.base)) as box:
            return run_pytest(env, box, request, SEED, env.limits.baseline_s)
    except BuildError as error:
        return Run(error.result)
