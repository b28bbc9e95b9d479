"""Finished work survives whatever happens to a command."""

import random
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from processes import command_lines, wait_until
from repos import cli, command, records

import sparring


def start(*args):
    return subprocess.Popen(command(*args), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_nothing_runs(home):
    wait_until(lambda: not [line for line in command_lines() if str(home) in line])


def test_killed_at_random_moments_a_run_ends_with_the_same_tasks(forged, make_repo, home):
    repo, rng, reported = make_repo(), random.Random(0), set()
    for _ in range(6):
        with start("forge", repo, "-n", 6, "--json") as process:
            time.sleep(rng.uniform(0.5, 4))
            process.kill()
            reported |= {line[7:19] for line in process.stdout}
        assert_nothing_runs(home)
        assert reported <= {task.id for task in sparring.tasks()}
    assert cli("forge", repo, "-n", 6).returncode == 0
    assert [task.solution for task in sparring.tasks()] == [task.solution for task in sparring.tasks(home=forged)]
    assert len(list((home / "environments").iterdir())) == 1


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_says_that_work_is_saved(make_repo, home, sent):
    with start("forge", make_repo(), "-n", 50, "--json", "--strategy", "direct") as process:
        first = process.stdout.readline()
        process.send_signal(sent)
        errors = process.communicate()[1]
    assert (process.returncode, "Finished work is saved" in errors, "Traceback" in errors) == (130, True, False)
    assert next(sparring.tasks()).id in first
    assert_nothing_runs(home)


def test_two_commands_share_a_store(make_repo):
    repo = make_repo()
    processes = [start("forge", source, "-n", 3, "--json") for source in (repo, repo, make_repo({"README": "other"}))]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert outputs[0] == outputs[1] != outputs[2]
    assert len(list(sparring.tasks())) == 6


def test_a_full_disk_loses_nothing(forged, make_repo, tmp_path):
    """The store is on a small file system, which fills up after the first tasks."""
    forge = " ".join(command("forge", make_repo(), "-n"))
    script = f"""
        mkdir small; mount -t tmpfs -o size=80m none small; cp -a home small/; export SPARRING_HOME=small/home
        {forge} 2 >/dev/null 2>&1; cat /dev/zero >small/filler 2>&-
        {forge} 6 >/dev/null 2>errors; echo $? >status
        rm small/filler; {forge} 6 --json
    """
    done = subprocess.run(["unshare", "-Urm", "bash", "-c", script], capture_output=True, text=True)
    assert (tmp_path / "status").read_text() == "3\n"
    assert "The disk is full" in (tmp_path / "errors").read_text()
    assert [line["id"] for line in records(done)] == [task.id for task in sparring.tasks(home=forged)]


def test_a_store_from_a_later_release_is_refused_untouched(tasks, home):
    with closing(sqlite3.connect(home / "store.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (home / "store.db").read_bytes()
    done = cli("tasks")
    assert (done.returncode, "Upgrade sparring" in done.stderr) == (2, True)
    assert (home / "store.db").read_bytes() == before


def test_a_damaged_store_is_a_fault_of_the_machine(home):
    home.mkdir()
    (home / "store.db").write_bytes(b"not a database" * 100)
    assert cli("tasks").returncode == 3
