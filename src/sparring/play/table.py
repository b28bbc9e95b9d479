"""Seating the models for a run, for callers that are not async themselves."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sparring.agent.client import ChatModel
from sparring.agent.formats import FORMATS
from sparring.agent.loop import Agent
from sparring.agent.model import Model
from sparring.agent.prompts import Prompts
from sparring.agent.tools import SCHEMAS
from sparring.config import Config, Player
from sparring.errors import InputError
from sparring.mine import builder
from sparring.play import injector
from sparring.progress import Progress
from sparring.records import Role

type Run = Callable[[Coroutine[Any, Any, None]], None]


@contextmanager
def seated(
    config: Config, models: Mapping[Role, Model | str | None], progress: Progress
) -> Iterator[tuple[Run, dict[Role, Agent]]]:
    """A way to run coroutines, and for each role an agent whose prompts render and whose server has answered."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise InputError("This call runs an event loop of its own. From async code, give it to `asyncio.to_thread`.")
    prompts, agents = Prompts(config.play.prompts), dict[Role, Agent]()
    # Roles with the same settings share a client, and so its bound on requests.
    clients: dict[str, tuple[ChatModel, Player]] = {}
    for role, model in models.items():
        settings = config.player(role)
        if model is None or isinstance(model, str):
            settings = _named(settings, role, model, config)
            if (key := settings.model_dump_json()) not in clients:
                clients[key] = ChatModel(settings), settings
            model = clients[key][0]
        agents[role] = Agent(model, settings, prompts)
        _try_prompts(role, agents[role], config)

    async def leave() -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        for client, _ in clients.values():
            await client.close()

    with asyncio.Runner() as runner:
        run = partial(_run, runner)
        try:
            for client, settings in clients.values():
                progress.step(f"asking for {client.name}")
                run(client.check(SCHEMAS if FORMATS[settings.tool_format].is_native else ()))
            yield run, agents
        finally:
            runner.run(leave())


def _run(runner: asyncio.Runner, job: Coroutine[Any, Any, None]) -> None:
    """asyncio turns Ctrl-C into an orderly cancellation. Where SIGTERM means the same, it gets the same."""
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGTERM) is not signal.default_int_handler
    ):
        runner.run(job)
        return

    async def until_terminated() -> None:
        task = asyncio.current_task()
        assert task
        signal.signal(signal.SIGTERM, lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))
        await job

    try:
        runner.run(until_terminated())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def _named(settings: Player, role: Role, name: str | None, config: Config) -> Player:
    if not (name := name or settings.name):
        raise InputError(f"No model is named for the {role}. Give --model, or `name` under [model] in sparring.toml.")
    has_prices = not settings.model_fields_set.isdisjoint({"input_price", "output_price"})
    if (settings.max_cost or config.play.max_run_cost) and not has_prices:
        raise InputError(
            f"A budget for money needs the prices of {name}. "
            "Set `input_price` and `output_price` under [model] in sparring.toml."
        )
    return settings.model_copy(update={"name": name})


def _try_prompts(role: Role, agent: Agent, config: Config) -> None:
    agent.prompts.system(agent.settings)
    if role == "solver":
        agent.prompts.render("solver", statement="statement")
    if role == "builder":
        builder.try_prompts(agent.prompts)
    for strategy in injector.STRATEGIES if role == "injector" else ():
        for hint in ("hint", None):
            injector.prompt(agent.prompts, config, strategy, hint, hint)
