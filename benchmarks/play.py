"""How busy self-play keeps a model's server, and what a tool call costs.

    python benchmarks/play.py [--episodes 64] [--turns 25] [--json]

The server is scripted, runs in a process of its own, and takes a second to reply. The loop, the sandboxes, the referee
and the store are real. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from common import machine
from repos import SHOP, Repo
from scripted import KEY, SUBMIT, Server, bash, call, turn_of

import sparring

REPLY_S = 1
QUICK = 16
"""So many more episodes fix the bug at once, so that the referee is at work while the others go on and fail."""
LEAST_BUSY, MOST_CALL_MS = 0.8, 10
TOOL_CALLS = {
    "bash": lambda turn: bash("true"),
    "create": lambda turn: call("create", path="notes.txt", content=f"turn {turn}\n" * 50),
    "edit": lambda turn: call("edit", path="shop/text.py", old_str='"""Names', new_str='"""Names '),
}


def serve(pipe, turns, solution):
    """Answers as a solver would, and at the end sends back when each request came and was answered."""
    spans, numbers = [], itertools.count()
    work = [
        bash("cat shop/*.py tests/test_cart.py"),
        TOOL_CALLS["create"](0),
        bash("grep -rn total . --include '*.py'; git status --short"),
        call("edit", path="notes.txt", old_str="turn 0\n" * 50, new_str="done\n"),
    ]

    def script(request):
        started, turn = time.monotonic(), turn_of(request)
        if request["model"] in TOOL_CALLS:
            reply = TOOL_CALLS[request["model"]](turn) if turn < 100 else SUBMIT
        else:
            if not turn and next(numbers) < QUICK:
                reply = bash(f"git apply <<'END'\n{solution}END")
            else:
                is_done = turn == turns - 1 or "git apply" in str(request["messages"][2:3])
                reply = SUBMIT if is_done else work[turn % len(work)]
            time.sleep(REPLY_S)
        spans.append((request["model"], started, time.monotonic()))
        return reply

    with Server(script) as server:
        server.models = ["slow", *TOOL_CALLS]
        pipe.send(server.url)
        pipe.recv()
        pipe.send(spans)


def busy(spans, seats, start, end):
    """The share of the server's capacity, one request for each seat, that was in use between two times."""
    return sum(max(0, min(last, end) - max(first, start)) for first, last in spans) / (seats * (end - start))


def measure(folder, seats, turns):
    settings = {"home": folder / "home", "config": sparring.Config(play={"episodes": seats})}
    (forged,) = sparring.forge(Repo(folder / "shop").write(SHOP).commit(), 1, **settings)
    if forged.error:
        raise forged.error
    pipe, far_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(far_end, turns, forged.tasks[0].solution), daemon=True).start()
    os.environ |= {"OPENAI_BASE_URL": pipe.recv(), "OPENAI_API_KEY": KEY, "NO_PROXY": "127.0.0.1"}

    for tool in TOOL_CALLS:
        sparring.solve(forged.tasks, tool, **settings)
    graded = []
    started = time.monotonic()
    played = sparring.solve(
        forged.tasks, "slow", attempts=QUICK + seats, on_episode=lambda _: graded.append(time.monotonic()), **settings
    )
    pipe.send("stop")
    spans = pipe.recv()
    if (rewards := Counter(episode.reward for episode in played.episodes)) != {1: QUICK, -1: seats}:
        sys.exit(f"The episodes were not paid as scripted: {rewards}")

    def of(model):
        return [(first, last) for name, first, last in spans if name == model]

    slow = of("slow")
    last_reply = max(last for _, last in slow)
    # From one reply to the next request: HTTP both ways, the loop, the sandbox and the tool itself.
    gaps = {tool: [b[0] - a[1] for a, b in itertools.pairwise(of(tool))] for tool in TOOL_CALLS}
    return {
        "cores": os.process_cpu_count(),
        "episodes_at_once": seats,
        "episodes": len(played.episodes),
        "turns": turns,
        "busy": busy(slow, seats, started, last_reply),
        "graded_before_last_reply": sum(at < last_reply for at in graded),
        "seconds_to_last_reply": last_reply - started,
        "seconds": max(graded) - started,
        "tool_call_ms": {tool: 1000 * statistics.median(values) for tool, values in gaps.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--episodes", type=int, default=64, help="how many run at once")
    parser.add_argument("--turns", type=int, default=25, help="for each episode")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="sparring-benchmark-") as folder:
        found = measure(Path(folder), options.episodes, options.turns)
    if options.json:
        print(json.dumps(found))
    else:
        print(
            "{episodes} episodes of up to {turns} turns, {episodes_at_once} at once, on {cores} cores".format(**found)
        )
        print(machine())
        print(f"server busy: {found['busy']:.0%} over {found['seconds_to_last_reply']:.0f} s (target {LEAST_BUSY:.0%})")
        print("graded meanwhile: {graded_before_last_reply}; all graded after {seconds:.0f} s".format(**found))
        for tool, milliseconds in found["tool_call_ms"].items():
            print(f"{tool}: {milliseconds:.1f} ms a call (target {MOST_CALL_MS})")
    return int(found["busy"] < LEAST_BUSY or max(found["tool_call_ms"].values()) > MOST_CALL_MS)


if __name__ == "__main__":
    sys.exit(main())
