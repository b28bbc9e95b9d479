"""Episodes and their summaries, for people to read."""

from collections import Counter
from collections.abc import Iterable

from sparring.agent.tools import Action, Malformed
from sparring.api.playing import Played
from sparring.cli.terminal import Terminal, count
from sparring.errors import MachineError
from sparring.play.summary import Summary, failure_of
from sparring.records import BULKY, Episode, ToolCall, Usage

NO_EPISODES = "No episodes yet. Try: sparring play SOURCE --model NAME"


def outcome(episode: Episode) -> str:
    if not episode.is_judged:
        return "error" if episode.error else "not judged yet"
    if failure := failure_of(episode):
        return f"fails {failure}" if episode.validation else failure
    if episode.verdict:
        return "resolved"
    rate = "" if episode.solve_rate is None else f", solved {episode.solve_rate:.0%}"
    return f"valid{rate}" + (f", like {episode.duplicate_of}" if episode.duplicate_of else "")


def announce(out: Terminal, episode: Episode) -> None:
    out.record(episode, exclude=BULKY)
    task = f" task {episode.task}" if episode.task else ""
    ending = f"{episode.stop} after {count(episode.turns, 'turn')}"
    out.note(
        f"{episode.role} {episode.id}{task}: {outcome(episode)} ({ending}), reward {_shown(episode.reward, '+.2f')}"
    )


def conclude(out: Terminal, played: Played) -> int:
    """Returns the exit status, which no reward changes."""
    summary(out, played.summary)
    if second := sum(task.order == 2 for task in played.tasks):
        out.say(f"{count(second, 'second-order bug')}: sparring tasks --order 2")
    if played.reused:
        out.say(f"{count(played.reused, 'episode')} came from an earlier run. Give another --seed to play anew.")
    if played.unplayed:
        out.say(
            f"The run's money is spent, with {count(played.unplayed, 'episode')} not started. Run it again to go on."
        )
    faults = Counter(episode.error for episode in played.episodes if episode.error)
    for text, number in faults.most_common(3):
        out.error(f"{text}\n{count(number, 'episode')} ended so, with no reward. The same command tries again.")
    for error in played.errors:
        out.error(error)
    if played.episodes:
        out.say(f"Next: sparring show {played.episodes[-1].id}")
    return max([MachineError.exit_status if faults else 0, *(error.exit_status for error in played.errors)])


def listing(out: Terminal, episodes: Iterable[Episode]) -> None:
    rows = []
    for each in episodes:
        out.record(each, exclude=BULKY)
        what = each.task or "-", each.model, each.turns, each.stop, outcome(each), _shown(each.reward, "+.2f")
        rows.append((each.id, each.role, *what))
    if not out.json:
        if rows:
            out.table(("id", "role", "task", "model", "turns>", "stop", "outcome", "reward>"), rows)
        out.say(count(len(rows), "episode"))


def summary(out: Terminal, found: Summary) -> None:
    for role, success in (("injector", "valid"), ("solver", "resolved"), ("builder", "valid")):
        if not (standings := [row for row in found.standings if row.role == role]):
            continue
        out.say()
        columns = {
            role: [row.prompt for row in standings],
            "model": [row.model for row in standings],
            "episodes>": [str(row.episodes) for row in standings],
            "errors>": [str(row.errors or "-") for row in standings],
            f"{success}>": [_shown(row.success_rate, ".0%") for row in standings],
            "solved>": [_shown(row.solve_rate, ".0%") for row in standings],
            "reward>": [_shown(row.mean_reward, "+.2f") for row in standings],
            f"tokens/{success}>": [_shown(row.tokens_per_success, ",.0f") for row in standings],
            f"cost/{success}>": [_shown(row.cost_per_success or None, ".4f") for row in standings],
        }
        columns = {heading: cells for heading, cells in columns.items() if set(cells) != {"-"}}
        out.table(columns, zip(*columns.values(), strict=True))
        if failures := sum((Counter(row.failures) for row in standings), Counter[str]()):
            out.say(f"  failed: {', '.join(f'{number} {name}' for name, number in failures.most_common())}")
        out.say(f"  used: {spent(found.usage[role])}")
    if found.spread:
        out.say()
        out.table(
            ("source", "bugs>", "near-duplicates>", "one-liners>", "functions>", "files>", "effective files>"),
            (
                (s.source, s.bugs, s.near_duplicates, s.one_liners, s.functions, s.files, f"{s.effective_files:.1f}")
                for s in found.spread
            ),
        )


def spent(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    tokens = f"{usage.prompt_tokens:,} tokens in{cached}, {usage.completion_tokens:,} out"
    return f"{count(usage.requests, 'request')}, {tokens}" + (f", cost {usage.cost:.4f}" if usage.cost else "")


def replay(out: Terminal, episode: Episode) -> None:
    out.say(f"Episode {episode.id}", "bold")
    out.say(f"{episode.role} on {episode.source}, played by {episode.model} with the prompt {episode.prompt}")
    turn = 0
    for message in episode.messages:
        if message.role == "tool":
            out.say(message.content, "dim")
            continue
        turn += message.role == "assistant"
        out.say(f"\n{f'Turn {turn}' if message.role == 'assistant' else message.role.title()}", "bold underline")
        for text, style in ((message.reasoning, "italic dim"), (message.content, "")):
            if text.strip():
                out.say(text.strip(), style)
        for call in message.tool_calls:
            _call(out, call)
    for name, data in ({"Patch": episode.patch.encode()} if episode.patch else episode.artifact).items():
        out.say(f"\n{name}", "bold underline")
        out.diff(data.decode(errors="replace"))
    out.say("\nResult", "bold underline")
    out.say(f"Stop: {episode.stop}, after {count(episode.turns, 'turn')} and {episode.seconds:.1f} s")
    out.say(f"Used: {spent(episode.usage)}")
    out.say(f"Outcome: {outcome(episode)}" + (f", task {episode.task}" if episode.task else ""))
    verdict, validation = episode.verdict, episode.validation
    if detail := episode.error or (verdict.detail if verdict else validation.evidence if validation else ""):
        out.say(detail, "dim")
    if verdict:
        out.say(
            f"Mended {verdict.mended:.0%} of the failing tests, "
            f"{count(episode.distance or 0, 'line')} from the solution"
        )
    out.say(f"Reward: {_shown(episode.reward, '+.2f')}", "bold")


def _call(out: Terminal, call: ToolCall) -> None:
    try:
        tool, given = Action.read(call)
    except Malformed:
        out.say(f"{call.name} {call.arguments}", "yellow")
        return
    out.say(f"$ {given['command']}" if tool == "bash" else f"{tool} {given.get('path', '')}".strip(), "bold cyan")
    for key, sign in (("old_str", "-"), ("new_str", "+"), ("content", "+")):
        if given.get(key):
            out.diff("\n".join(sign + line for line in given[key].splitlines()))


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
