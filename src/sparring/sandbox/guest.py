"""The first process of every sandbox. It moves files, runs commands and enforces the limits.

As process 1 it takes no signal from inside, inherits every orphan, and ends the whole sandbox by exiting,
which it does as soon as the host's pipe closes. It runs alone on the standard library, and imports little
because every sandbox pays for that. Requests are marshalled; replies are literals, which are safe to read.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import marshal
import os
import resource
import select
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

REPORT = "/run/report/pipe"
MTIME = 1_577_836_800  # One time for every file, so that none stands out.
WATCH_S = 0.025
MAX_FILES = 1_000_000
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
LINK = 0o120000

prctl = ctypes.CDLL(None).prctl


def send(message: dict[str, Any], *blobs: bytes) -> None:
    sys.stdout.buffer.write(ascii({**message, "sizes": [len(blob) for blob in blobs]}).encode() + b"\n")
    sys.stdout.buffer.writelines(blobs)
    sys.stdout.buffer.flush()


def receive() -> tuple[dict[str, Any], bytes]:
    """The next request. Nothing is read ahead, so that `poll` tells the truth about the pipe."""
    head = exactly(16)
    return marshal.loads(exactly(int.from_bytes(head[:8]))), exactly(int.from_bytes(head[8:]))


def exactly(size: int) -> bytes:
    parts = []
    while size:
        parts.append(os.read(0, min(size, 1 << 20)))
        if not parts[-1]:
            os._exit(0)
        size -= len(parts[-1])
    return b"".join(parts)


def signature(info: os.stat_result) -> tuple[int, ...]:
    return info.st_mtime_ns, info.st_ctime_ns, info.st_size, info.st_mode


def entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Everything below a folder, parents first, whatever its permissions."""
    pending = [folder]
    while pending:
        current = pending.pop()
        try:
            if not os.access(current, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(current, 0o755)
            listing = list(os.scandir(current))
        except OSError:
            continue
        yield from listing
        pending += [entry.path for entry in listing if entry.is_dir(follow_symlinks=False)]


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    if is_folder(path):
        for entry in reversed(list(entries(path))):
            (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


class Files:
    def __init__(self) -> None:
        self.written: dict[str, tuple[int, ...]] = {}
        self.folders: set[str] = set()

    def write(self, blob: bytes, files: list[tuple[str, int, int]]) -> None:
        view, offset, checked = memoryview(blob), 0, {"/"}
        for path, mode, size in files:
            if mode:
                self.make_folder(path.rpartition("/")[0], checked)
                self.create(path, mode, view[offset : offset + size])
                offset += size
            else:
                remove(path)
                self.written.pop(path, None)
                checked = {"/"}
        send({})

    def make_folder(self, path: str, checked: set[str]) -> None:
        if path not in checked:
            self.make_folder(os.path.dirname(path), checked)
            if not is_folder(path):
                remove(path)
                os.mkdir(path)
            self.folders.add(path)
            checked.add(path)

    def create(self, path: str, mode: int, data: memoryview) -> None:
        try:
            if mode == LINK:
                os.symlink(bytes(data), path)
                os.utime(path, (MTIME, MTIME), follow_symlinks=False)
                self.written[path] = signature(os.lstat(path))
            else:
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777)
                while data:
                    data = data[os.write(fd, data) :]
                os.utime(fd, (MTIME, MTIME))
                self.written[path] = signature(os.fstat(fd))
                os.close(fd)
        except FileExistsError:
            remove(path)
            self.create(path, mode, data)

    def changed(self, _: bytes, folders: list[str]) -> None:
        prefixes = tuple(folder + "/" for folder in folders)
        missing = {path for path in self.written if path.startswith(prefixes)}
        paths = []
        for entry in (entry for folder in folders for entry in entries(folder)):
            if entry.is_dir(follow_symlinks=False):
                same = entry.path in self.folders
            else:
                missing.discard(entry.path)
                try:
                    same = self.written.get(entry.path) == signature(entry.stat(follow_symlinks=False))
                except OSError:
                    same = False
            if not same:
                paths.append(entry.path)
        send({"paths": sorted({*paths, *missing})})

    def read(self, _: bytes, paths: list[str], max_bytes: int) -> None:
        found = []
        for index, path in enumerate(paths):
            folder = os.path.dirname(path)
            if os.path.lexists(path) and os.path.realpath(folder) == folder:
                info = os.lstat(path)
                if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
                    found.append((info.st_size, index, info.st_mode))
        files, blobs = [], []
        for size, index, mode in sorted(found):
            if (max_bytes := max_bytes - size) < 0:
                break
            if stat.S_ISLNK(mode):
                files.append((index, LINK))
                blobs.append(os.fsencode(os.readlink(paths[index])))
                continue
            if not mode & 0o400:
                os.chmod(paths[index], mode | 0o400)
            with open(os.open(paths[index], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                files.append((index, 0o100755 if mode & 0o100 else 0o100644))
                blobs.append(file.read(size))
        send({"files": files}, *blobs)


def process_table() -> dict[int, list[bytes]]:
    """The fields of `/proc/PID/stat` that follow the name, for every process but this one."""
    table = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            try:
                with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                    table[int(name)] = file.read().rpartition(b")")[2].split()
            except OSError:
                continue
    return {pid: fields for pid, fields in table.items() if fields}


def proportional_bytes(pid: int, resident: int) -> int:
    """A process's share of the memory that it has in common with others."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            return 1024 * int(file.read().partition(b"Pss:")[2].split()[0])
    except OSError, IndexError:
        return resident


class Process:
    def __init__(self, argv: list[str], env: dict[str, str], cwd: str, max_processes: int, kept: bool) -> None:
        pipes = [os.pipe() for _ in range(3)]
        self.pid = os.fork()
        if not self.pid:
            try:
                os.dup2(pipes[0][0], 0)
                os.dup2(pipes[1][1], 1)
                os.dup2(pipes[1 if kept else 2][1], 2)
                os.setsid()
                os.nice(5)  # The watchdog must get its turn under a flood.
                _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
                _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
                wanted = 2 * max_processes if ceiling < 0 else min(2 * max_processes, ceiling)
                resource.setrlimit(resource.RLIMIT_NPROC, (wanted, wanted))
                prctl(PR_SET_CHILD_SUBREAPER, int(kept), 0, 0, 0)
                os.chdir(cwd)
                os.execvpe(argv[0], argv, env)
            except OSError as error:
                os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
            finally:
                os._exit(127)
        for fd in (pipes[0][0], pipes[1][1], pipes[2][1]):
            os.close(fd)
        self.stdin: int | None = pipes[0][1]
        self.stdout, self.stderr = pipes[1][0], pipes[2][0]
        self.status: int | None = None
        for fd in (pipes[0][1], self.stdout, self.stderr):
            os.set_blocking(fd, False)

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def close(self) -> None:
        self.close_stdin()
        for fd in (self.stdout, self.stderr):
            os.close(fd)


class Exchange:
    """The bytes that go to and come from one process during one request."""

    def __init__(self, process: Process, text: bytes, stream: bool) -> None:
        self.process, self.text, self.stream = process, memoryview(text), stream
        remove(REPORT)
        os.mkfifo(REPORT)
        self.report = os.open(REPORT, os.O_RDWR | os.O_NONBLOCK)
        self.output = {fd: bytearray() for fd in (process.stdout, process.stderr, self.report)}
        self.open = list(self.output)

    def feed(self) -> None:
        assert self.process.stdin is not None
        try:
            self.text = self.text[os.write(self.process.stdin, self.text) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.text = self.text[:0]

    def drain(self, fd: int) -> None:
        try:
            data = os.read(fd, 1 << 20)
        except BlockingIOError:
            return
        if not data:
            self.open.remove(fd)
        elif self.stream and fd != self.report:
            send({"stream": "stdout" if fd == self.process.stdout else "stderr"}, data)
        else:
            self.output[fd] += data


class Commands:
    def __init__(self, limits: dict[str, int], folders: list[str], cwd: str) -> None:
        self.limits, self.folders, self.cwd = limits, folders, cwd
        self.processes: dict[int, Process] = {}
        self.child_ended, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)

    def start(self, argv: list[str], env: dict[str, str], kept: bool) -> Process:
        process = Process(argv, {**env, "SPARRING_REPORT": REPORT}, self.cwd, self.limits["processes"], kept)
        self.processes[process.pid] = process
        return process

    def run(
        self, text: bytes, argv: list[str], env: dict[str, str], timeout_s: float, stream: bool, more: bool
    ) -> None:
        process = self.start(argv, env, kept=False)
        self.exchange(Exchange(process, text, stream), timeout_s, until=None, sweep=True, more=more)
        self.processes.pop(process.pid).close()

    def spawn(self, _: bytes, argv: list[str], env: dict[str, str]) -> None:
        send({"process": self.start(argv, env, kept=True).pid})

    def talk(self, text: bytes, process: int, until: str, timeout_s: float, sweep: bool) -> None:
        self.exchange(Exchange(self.processes[process], text, False), timeout_s, until.encode(), sweep, more=False)

    def kill(self, _: bytes, process: int) -> None:
        self.processes.pop(process).close()
        self.sweep(set(self.processes), set(self.processes))
        send({})

    def exchange(self, io: Exchange, timeout_s: float, until: bytes | None, sweep: bool, more: bool) -> None:
        process, started, cpu_before = io.process, time.monotonic(), sum(os.times()[2:4])
        stopped = self.wait(io, started + timeout_s, until, more)
        seconds = time.monotonic() - started
        others = set(self.processes) - {process.pid}
        if until is None:
            self.sweep(others, others)
        elif sweep or stopped:
            self.sweep(set(self.processes), others)
        if stopped in ("memory", "processes") and self.exceeded() == stopped:
            self.sweep(set(), set())
        for fd in list(io.open):
            io.drain(fd)
        os.close(io.report)
        if process.status and not stopped and self.disk_is_full():
            stopped = "disk"
        status = None if stopped and until is None else process.status
        reply = {
            "status": status,
            "stopped": stopped,
            "seconds": seconds,
            "cpu_seconds": sum(os.times()[2:4]) - cpu_before,
        }
        send(reply, *(bytes(data[-self.limits["output"] :]) for data in io.output.values()))

    def wait(self, io: Exchange, deadline: float, until: bytes | None, more: bool) -> str | None:
        """Move bytes until the process has answered or ended. Returns the limit that it hit instead, if any."""
        process, next_watch, searched = io.process, time.monotonic() + WATCH_S, 0
        while process.status is None:
            if until is None and not io.text and not more:
                process.close_stdin()
            poll = select.poll()
            for fd in (*io.open, self.child_ended):
                poll.register(fd, select.POLLIN)
            poll.register(0, 0 if io.text else select.POLLIN)
            if io.text and process.stdin is not None:
                poll.register(process.stdin, select.POLLOUT)
            for fd, event in poll.poll(1000 * WATCH_S):
                if fd == 0 and event & select.POLLHUP:
                    os._exit(0)
                elif fd == 0:
                    io.text = memoryview(receive()[1])
                    more = bool(io.text)
                elif fd == process.stdin:
                    io.feed()
                elif fd == self.child_ended:
                    os.read(fd, 1 << 16)
                    self.reap()
                else:
                    io.drain(fd)
            if until:
                output = io.output[process.stdout]
                found = output.find(until, searched)
                if found >= 0 and output.find(b"\n", found) >= 0:
                    return None
                searched = found if found >= 0 else max(0, len(output) - len(until))
            if sum(map(len, io.output.values())) > self.limits["output"]:
                return "output"
            if process.status is None and (now := time.monotonic()) >= next_watch:
                if limit := "time" if now > deadline else self.exceeded():
                    return limit
                next_watch = time.monotonic() + WATCH_S
        return None

    def exceeded(self) -> str | None:
        self.reap()
        table = process_table()
        if sum(int(fields[17]) for fields in table.values()) > self.limits["processes"]:
            return "processes"
        resident = {pid: int(fields[21]) * resource.getpagesize() for pid, fields in table.items()}
        limit = self.limits["memory"]
        if sum(resident.values()) > limit and sum(proportional_bytes(*item) for item in resident.items()) > limit:
            return "memory"
        return "disk" if self.disk_is_full() else None

    def disk_is_full(self) -> bool:
        disks = [os.statvfs(folder) for folder in self.folders]
        used = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in disks)
        return used >= self.limits["disk"] or sum(disk.f_files - disk.f_ffree for disk in disks) > MAX_FILES

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.processes:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.processes[ended[0]].status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return

    def sweep(self, spared: set[int], with_descendants: set[int]) -> None:
        """Kill every process but `spared` and the descendants of `with_descendants`."""
        while True:
            self.reap()
            table = process_table()
            doomed = []
            for pid, fields in table.items():
                ancestor = pid
                while ancestor in table and ancestor not in with_descendants:
                    ancestor = int(table[ancestor][1])
                is_over = fields[0] == b"Z" and fields[1] != b"1" and fields[17] == b"1"
                if pid not in spared and ancestor not in with_descendants and not is_over:
                    doomed.append(pid)
            if not doomed:
                return
            # One signal to all is atomic, which a loop is not against processes that keep forking.
            for pid in doomed if spared else [-1]:
                try:
                    os.kill(pid, _signal.SIGKILL)
                except ProcessLookupError:
                    continue
            time.sleep(0.001)


def main(settings: dict[str, Any]) -> None:
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # Keeps our memory and our pipes from the commands.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.umask(0o022)
    files, commands = Files(), Commands(**settings)
    send({})
    while True:
        request, blob = receive()
        operation = request.pop("operation")
        if operation == "input":  # Its command has already ended.
            continue
        try:
            getattr(files if hasattr(files, operation) else commands, operation)(blob, **request)
        except OSError as error:
            send({"error": str(error)})
