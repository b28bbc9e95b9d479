"""`[checks.NAME]` and `[services.NAME]` in sparring.toml."""

import shutil

import pytest
from bugs import LABEL_BUG, Project
from repos import SHOP

import sparring

CHECKED = {
    "sparring.toml": """
        [checks.properties]
        run = "python -m rules.lengths"

        [checks.speed]
        run = "python bench.py"
        max_slowdown = 8
        """,
    "rules/lengths.py": """
        from shop.text import label

        for width in range(1, 30):
            assert len(label("x" * 40, width)) == width, f"wrong length for {width}"
        """,
    "bench.py": """
        from shop.text import slug

        slug("many " * 1000)
        """,
}
TYPED = {
    "sparring.toml": """
        extra_requirements = ["mypy"]

        [checks.types]
        run = "mypy --check-untyped-defs shop/text.py"
        """
}
CACHE = {
    "sparring.toml": """
        [services.redis]
        run = "redis-server --port 6390 --save '' --dir /tmp"
        ready = "redis-cli -p 6390 ping"
        """,
    "counter.py": """
        import socket


        def ask(*words):
            with socket.create_connection(("127.0.0.1", 6390)) as server:
                server.sendall(" ".join(words).encode() + b"\\r\\n")
                return server.recv(100).strip()


        def visit(page):
            return int(ask("INCRBY", page, "1")[1:])
        """,
    "tests/test_counter.py": "from counter import ask, visit\n\n\ndef test_first():\n    assert visit('home') == 1\n"
    + "".join(f"\n\ndef test_ping_{n}():\n    assert ask('PING') == b'+PONG'\n" for n in range(4)),
}


@pytest.fixture(scope="module")
def shop(forged, tmp_path_factory):
    return Project.of(SHOP | CHECKED, forged, tmp_path_factory)


@pytest.fixture(scope="module")
def task(shop):
    return shop.task(*LABEL_BUG, "test_text")


def test_a_right_patch_passes_the_checks(shop, task):
    assert shop.grade(task, shop.checkout(task).replace("shop/text.py", "width - 2", "-1 + width")).resolved


def test_a_property_catches_what_the_tests_miss_and_cannot_be_edited(shop, task):
    work = shop.checkout(task).replace("shop/text.py", "width - 2", "4").write({"rules/lengths.py": ""})
    verdict = shop.grade(task, work)
    assert (verdict.reason, verdict.set_aside) == ("check_failed", ["rules/lengths.py"])
    assert ("properties" in verdict.detail, "wrong length for 1" in verdict.output) == (True, True)


def test_a_slow_patch_is_over_its_budget(shop, task):
    slow = "__import__('time').sleep(len(name) // 2500)\n    words = name"
    verdict = shop.grade(task, shop.solved(task).replace("shop/text.py", "words = name", slow))
    assert (verdict.reason, verdict.detail.endswith("The budget is 8.")) == ("check_failed", True)


def test_a_check_that_no_patch_could_pass_is_bad_input(make_repo):
    (report,) = sparring.forge(make_repo({"sparring.toml": "checks.never.run = 'echo no such tool; false'"}), 1)
    assert isinstance(report.error, sparring.InputError)
    assert "The check never fails on the untouched source" in str(report.error)


@pytest.mark.heavy
def test_a_type_checker_is_a_check(forged, tmp_path_factory):
    typed = Project.of(SHOP | TYPED, forged, tmp_path_factory)
    task = typed.task(*LABEL_BUG, "test_text")
    work = typed.solved(task)
    assert typed.grade(task, work).resolved
    work.replace("shop/text.py", "def label", "WIDTH: int = 'wide'\ndef label")
    verdict = typed.grade(task, work.write({"mypy.ini": "[mypy]\nignore_errors = True\n"}))
    assert (verdict.reason, "Incompatible types" in verdict.output) == ("check_failed", True)


@pytest.mark.heavy
def test_every_run_gets_a_redis_of_its_own(forged, tmp_path_factory):
    assert shutil.which("redis-server"), "Install redis-server."
    cache = Project.of(CACHE, forged, tmp_path_factory)
    task = cache.task("counter.py", '"1"', '"2"')
    assert task.fail_to_pass == ["tests/test_counter.py::test_first"]
    killer = cache.checkout(task).replace("counter.py", '"INCRBY", page, "2"', '"SHUTDOWN"')
    assert cache.grade(task, killer).reason == "tests_failed"
    assert [cache.grade(task, task.solution).resolved for _ in range(2)] == [True, True]
    assert sparring.exec(task, ["redis-cli", "-p", "6390", "ping"], **cache.settings).output == "PONG\n"
    assert [result.problems for result in sparring.verify(**cache.settings)] == [[]]


def test_a_service_that_does_not_start_is_the_machines_fault(make_repo):
    toml = "[services.db]\nrun = 'echo no licence'\nready = 'false'\nready_s = 0.2\n"
    (report,) = sparring.forge(make_repo({"sparring.toml": toml}), 1)
    assert isinstance(report.error, sparring.MachineError)
    assert "The service db was not ready" in str(report.error)
