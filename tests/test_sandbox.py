"""The conformance suite: what any sandbox must do."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from processes import running, wait_until
from repos import cli

from sparring.config import MB, Limits
from sparring.errors import SandboxError
from sparring.sandbox import Mount, Spec, open_sandbox
from sparring.sandbox.system import own_python
from sparring.trees import EXECUTABLE, LINK, File

SMALL = Limits(memory_mb=200, processes=40, disk_mb=20, output_mb=2)


@pytest.fixture
def box():
    with open_sandbox(Spec(SMALL)) as box:
        yield box


def sh(box, script, timeout_s=30, **options):
    return box.run(["bash", "-c", script], timeout_s=timeout_s, **options)


def python(box, code):
    return box.run([str(own_python()), "-c", code], timeout_s=30)


def test_a_failing_command_is_a_result(box):
    result = sh(box, "echo out; echo err >&2; pwd; exit 7")
    assert (result.status, result.stdout, result.stderr, result.stopped) == (7, b"out\n/testbed\n", b"err\n", None)
    assert sh(box, "kill -SEGV $$").status == 128 + signal.SIGSEGV
    assert box.run(["no-such-program"], timeout_s=30).status == 127


def test_input_of_any_size_arrives_and_then_ends(box):
    assert sh(box, "wc -c", stdin=b"x" * 3 * MB).stdout.strip() == b"3145728"
    assert sh(box, "cat").ok
    assert sh(box, "exit 0", stdin=b"x" * 3 * MB).ok


def test_output_need_not_be_text(box):
    result = sh(box, r"printf 'a\xff\x00b'")
    assert (result.stdout, result.output) == (b"a\xff\x00b", "a\ufffd\x00b")


def test_output_and_input_can_be_streamed(box):
    reader, writer = os.pipe()
    os.write(writer, b"typed")
    os.close(writer)
    seen = {"stdout": b"", "stderr": b""}

    def collect(stream, data):
        seen[stream] += data

    assert sh(box, "cat >&2; head -c 5000000 /dev/zero", stdin=reader, on_output=collect).ok
    assert (len(seen["stdout"]), seen["stderr"]) == (5_000_000, b"typed")
    os.close(reader)


def test_files_go_in_and_come_out(box):
    files = {"a b/é.sh": File(b"echo hi", EXECUTABLE), "big": File(os.urandom(3 * MB)), "link": File(b"big", LINK)}
    box.write(files.items())
    assert box.changed("/testbed") == []
    assert box.read([*files, "absent", "a b"], 10 * MB) == files
    assert box.read(files, 100).keys() == {"a b/é.sh", "link"}
    sh(box, "rm link; chmod -x 'a b/é.sh'; mkdir new; touch new/file; chmod 0 new")
    assert box.changed("/testbed") == ["/testbed/a b/é.sh", "/testbed/link", "/testbed/new", "/testbed/new/file"]


def test_an_edit_that_keeps_size_and_time_is_seen(box):
    box.write([("file", File(b"aaa"))])
    sh(box, "cp -p file /tmp/stamp; printf bbb >file; touch -r /tmp/stamp file")
    assert box.changed("/testbed") == ["/testbed/file"]


@pytest.mark.parametrize(
    "obstacle", ["ln -s /tmp tests", "touch tests", "mkdir -p tests/t.py/x", "mkdir tests; mkfifo tests/t.py"]
)
def test_a_write_replaces_what_is_in_its_way(box, obstacle):
    sh(box, obstacle)
    box.write([("tests/t.py", File(b"real"))])
    assert sh(box, "cat tests/t.py; ls /tmp").stdout == b"real"


def test_reading_follows_no_link(box):
    sh(box, "ln -s /etc folder; ln -s /etc/passwd file; mkfifo pipe")
    assert box.read(["folder/passwd", "file", "pipe"], MB) == {"file": File(b"/etc/passwd", LINK)}


def test_the_host_is_out_of_sight(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    (tmp_path / "secret").write_text("hunter2")
    with open_sandbox(Spec()) as box:
        assert "hunter2" not in sh(box, f"env; cat /proc/*/environ /proc/*/cmdline {tmp_path}/secret").output
        for path in (Path.home() / ".bashrc", Path(__file__), "/etc/shadow", "/etc/pip.conf", "/sys/kernel"):
            assert not sh(box, f"test -e {path}").ok
        assert sh(box, "echo /proc/[0-9]*").stdout.count(b"/proc/") == 2


@pytest.mark.parametrize("path", ["/usr/new", "/new", "/etc/new", "/dev/new", "/proc/sys/kernel/hostname"])
def test_only_scratch_folders_are_writable(box, path):
    assert not sh(box, f"echo x >{path}").ok


def test_there_are_no_privileges_to_be_had(box):
    assert b"CapEff:\t0000000000000000" in sh(box, "cat /proc/self/status").stdout
    assert not sh(box, "unshare -U true").ok
    assert not sh(box, "chmod 666 /dev/null").ok
    assert sh(box, "echo x >/dev/null").ok


def test_mounts_are_read_only_and_masks_are_empty(tmp_path):
    for name in ("shown", "hidden", "folder/inner"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    with open_sandbox(
        Spec(mounts=[Mount(tmp_path, "/data")], masks=["/data/hidden", "/data/folder", "/data/none"])
    ) as box:
        assert sh(box, "cat /data/shown /data/hidden /data/folder/*").stdout == b"shown"
        assert not sh(box, "touch /data/new || touch /data/folder/new").ok


@pytest.mark.parametrize("network", [False, True])
def test_the_hosts_loopback_is_reached_only_with_the_network(network):
    with socket.create_server(("127.0.0.1", 0)) as server, open_sandbox(Spec(network=network)) as box:
        assert sh(box, f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}").ok == network


def test_sandboxes_share_nothing(box):
    sh(box, "touch /tmp/x ~/x /dev/shm/x x")
    with open_sandbox(Spec()) as other:
        assert other.changed("/testbed", "/tmp", "/home/user", "/dev/shm") == []


def test_a_command_cannot_end_or_impersonate_the_sandbox(box):
    sh(box, "kill -9 $PPID; kill -STOP 1; kill -INT 1; kill -9 -1")
    assert not sh(box, "echo '{}' >/proc/1/fd/1").ok
    assert sh(box, "echo alive").stdout == b"alive\n"


def test_a_timeout_ends_the_whole_tree(box):
    result = sh(box, "trap '' TERM; echo begun; setsid sleep 7001 & (sleep 7001 &); sleep 7001", timeout_s=0.5)
    assert (result.stopped, result.status, result.stdout) == ("time", None, b"begun\n")
    assert not running("sleep 7001")


def test_a_detached_child_does_not_keep_a_command_open(box):
    result = sh(box, "setsid sleep 7002 & echo done")
    assert (result.status, result.stdout) == (0, b"done\n")
    assert not running("sleep 7002")


@pytest.mark.parametrize(
    ("flood", "limit"),
    [
        ("yes", "output"),
        ("yes >$SPARRING_REPORT", "output"),
        ("for i in $(seq 300); do sleep 7003 & done; wait", "processes"),
        ("head -c 100M /dev/zero >/tmp/big", "disk"),
        ("for d in . /tmp ~; do head -c 9M /dev/zero >$d/big; done; sleep 7003", "disk"),
    ],
)
def test_a_flood_ends_at_its_limit(box, flood, limit):
    result = sh(box, flood)
    assert result.stopped == limit
    assert len(result.stdout) <= SMALL.output_mb * MB
    assert not running("sleep 7003")
    assert sh(box, "true").ok


def test_memory_is_counted_over_the_tree_and_shared_pages_once(box):
    hold = "import os, time\n{}\nos.fork(); os.fork()\n{}\ntime.sleep({})"
    assert python(box, hold.format("", "data = b'x' * 70_000_000", 20)).stopped == "memory"
    assert python(box, hold.format("data = b'x' * 70_000_000", "", 0.3)).ok


def test_a_spawned_process_keeps_its_state_and_outlives_commands(box):
    shell = box.spawn(["bash"])

    def say(text, **options):
        return box.talk(shell, f"{text}\necho END\n".encode(), until=b"END", **{"timeout_s": 30, **options})

    say("value=5; sleep 7004 &")
    sh(box, "true")
    assert say("echo $value").stdout == b"5\nEND\n"
    assert running("sleep 7004")
    assert say("sleep 7004", timeout_s=0.3).stopped == "time"
    assert not running("sleep 7004")
    box.kill(shell)
    assert sh(box, "echo /proc/[0-9]*").stdout.count(b"/proc/") == 2


def test_nothing_outlives_a_killed_driver():
    code = "from sparring.sandbox import *; open_sandbox(Spec()).run(['sleep', '7005'], timeout_s=600)"
    with subprocess.Popen([sys.executable, "-c", code]) as driver:
        wait_until(lambda: running("sleep 7005"))
        driver.kill()
    wait_until(lambda: not running("sleep 7005"))


def test_a_tree_that_does_not_fit_is_a_fault_with_a_fix(box):
    with pytest.raises(SandboxError, match=r"limits\.disk_mb"):
        box.write([("big", File(bytes(30 * MB)))])


def test_without_bubblewrap_nothing_runs(tmp_path, make_repo):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    for arguments in (["doctor"], ["forge", make_repo()]):
        done = cli(*arguments, env={"PATH": str(tmp_path / "bin")})
        assert done.returncode == 3
        assert "apt install bubblewrap" in done.stdout + done.stderr


def test_doctor_gives_the_fix_where_user_namespaces_are_forbidden():
    with tempfile.TemporaryDirectory() as folder:
        forbidding = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--chdir", folder]
        done = subprocess.run([*forbidding, sys.executable, "-m", "sparring", "doctor"], capture_output=True, text=True)
    assert done.returncode == 3
    assert "apparmor_restrict_unprivileged_userns=0" in done.stdout
    assert cli("doctor").returncode == 0
