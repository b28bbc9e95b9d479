"""The host's end of the conversation with `guest.py`, whatever started the guest."""

import ast
import fcntl
import marshal
import os
import select
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, Self

from sparring.config import MB
from sparring.errors import SandboxError, tail
from sparring.interrupt import Interrupted, interrupt_fd
from sparring.sandbox.protocol import HOME, WORKSPACE, Result, Spec
from sparring.trees import File

REPORT_FOLDER = "/run/report"
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin"
_BATCH_BYTES = MB // 4
_GRACE_S = 120
# The guest arrives as bytecode on its standard input, which saves each sandbox a mount and a compilation.
BOOT = ("-I", "-S", "-B", "-c", "import marshal as m,sys;c,s=m.load(sys.stdin.buffer);exec(m.loads(c));main(s)")


@cache
def _guest() -> bytes:
    return marshal.dumps(SourceFileLoader("guest", str(Path(__file__).with_name("guest.py"))).get_code("guest"))


def writable_folders(spec: Spec) -> list[str]:
    return [WORKSPACE, HOME, "/tmp", "/dev/shm", REPORT_FOLDER, *spec.scratch]


class GuestClient:
    """Implements `Sandbox` over the pipes of a process that runs the guest."""

    def __init__(self, command: Sequence[str], spec: Spec) -> None:
        self._env = {"PATH": SYSTEM_PATH, "HOME": HOME, "USER": "user", "LANG": "C.UTF-8", "TZ": "UTC", **spec.env}
        self._sending = threading.Lock()
        pipe = subprocess.PIPE
        # A session of its own keeps Ctrl-C for the driver, which then closes the pipes.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env={}, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._in, self._out, self._errors = self._process.stdin, self._process.stdout, self._process.stderr
        self._buffer = bytearray()
        limits = spec.limits
        sizes = {"memory": limits.memory_mb * MB, "disk": limits.disk_mb * MB, "output": limits.output_mb * MB}
        settings = {"limits": {**sizes, "processes": limits.processes}, "folders": writable_folders(spec)}
        with suppress(OSError):  # An ordinary user has only so much pipe buffer.
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, _BATCH_BYTES)
        try:
            self._write(marshal.dumps((_guest(), {**settings, "cwd": WORKSPACE})))
            self._receive(0)
        except BaseException:
            self.close()
            raise

    def write(self, files: Iterable[tuple[str, File | None]]) -> None:
        listing: list[tuple[str, int, int]] = []
        blob, is_busy = bytearray(), False

        def flush() -> None:
            """The guest writes one batch while we gather the next."""
            nonlocal is_busy
            if is_busy:
                self._receive(0)
            self._send({"operation": "write", "files": listing}, blob)
            is_busy = True
            listing.clear()
            blob.clear()

        for path, file in files:
            data, mode = file or (b"", 0)
            listing.append((_absolute(path), mode, len(data)))
            blob.extend(data)
            if len(blob) >= _BATCH_BYTES:
                flush()
        if listing:
            flush()
        if is_busy:
            self._receive(0)

    def changed(self, *folders: str) -> list[str]:
        return list(self._call({"operation": "changed", "folders": folders})[0]["paths"])

    def read(self, paths: Iterable[str], max_bytes: int) -> dict[str, File]:
        names = list(paths)
        reply, blobs = self._call({"operation": "read", "paths": list(map(_absolute, names)), "max_bytes": max_bytes})
        return {names[index]: File(data, mode) for (index, mode), data in zip(reply["files"], blobs, strict=True)}

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        stdin: bytes | int = b"",
        env: Mapping[str, str] | None = None,
        on_output: Callable[[str, bytes], None] | None = None,
    ) -> Result:
        request = {"operation": "run", "argv": list(argv), "env": {**self._env, **(env or {})}, "timeout_s": timeout_s}
        request |= {"stream": on_output is not None, "more": isinstance(stdin, int)}
        self._send(request, b"" if isinstance(stdin, int) else stdin)
        ended = threading.Event()
        if isinstance(stdin, int):
            threading.Thread(target=self._forward, args=(stdin, ended), daemon=True).start()
        try:
            while "stream" in (answer := self._receive(timeout_s))[0]:
                assert on_output
                on_output(answer[0]["stream"], answer[1][0])
        finally:
            ended.set()
        return _result(*answer)

    def spawn(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> int:
        return int(self._call({"operation": "spawn", "argv": argv, "env": {**self._env, **(env or {})}})[0]["process"])

    def talk(self, process: int, text: bytes, *, until: bytes, timeout_s: float, sweep: bool = False) -> Result:
        request = {"process": process, "until": until.decode(), "timeout_s": timeout_s, "sweep": sweep}
        return _result(*self._call({"operation": "talk", **request}, text, timeout_s))

    def kill(self, process: int) -> None:
        self._call({"operation": "kill", "process": process})

    def close(self) -> None:
        self._in.close()
        self._out.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._errors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _forward(self, fd: int, ended: threading.Event) -> None:
        with suppress(OSError, ValueError, SandboxError):
            data = b"\n"
            while data and not ended.is_set():
                if select.select([fd], [], [], 0.1)[0]:
                    data = os.read(fd, 1 << 16)
                    self._send({"operation": "input"}, data)

    def _call(
        self, request: Mapping[str, Any], blob: bytes | bytearray = b"", timeout_s: float = 0
    ) -> tuple[dict[str, Any], list[bytes]]:
        self._send(request, blob)
        return self._receive(timeout_s)

    def _send(self, request: Mapping[str, Any], blob: bytes | bytearray) -> None:
        head = marshal.dumps(dict(request))
        self._write(len(head).to_bytes(8) + len(blob).to_bytes(8) + head + blob)

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        with self._sending, suppress(BrokenPipeError):  # Reading the answer tells why the guest is gone.
            while view:
                view = view[self._in.write(view) :]

    def _receive(self, timeout_s: float) -> tuple[dict[str, Any], list[bytes]]:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            self._fill(timeout_s)
        reply = ast.literal_eval(self._take(end + 1).decode())
        if "error" in reply:
            advice = " Raise `limits.disk_mb` in sparring.toml." if "No space" in reply["error"] else ""
            raise SandboxError(f"The sandbox failed: {reply['error']}.{advice}")
        return reply, [self._take(size) for size in reply.pop("sizes")]

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._fill(0)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _fill(self, timeout_s: float) -> None:
        poll = select.poll()
        poll.register(self._out, select.POLLIN)
        if (interrupt := interrupt_fd()) is not None:
            poll.register(interrupt, select.POLLIN)
        if not (ready := dict(poll.poll(min(1000 * (timeout_s + _GRACE_S), 2**31 - 1)))):
            raise SandboxError("The sandbox stopped answering. Is the machine short of memory?")
        if interrupt in ready:
            raise Interrupted
        if not (data := self._out.read(1 << 16)):
            raise SandboxError(self._explain(tail(self._errors.read().decode(errors="replace"), 5)))
        self._buffer += data

    def _explain(self, errors: str) -> str:
        return f"The sandbox died: {errors or 'it was killed'}"


def _absolute(path: str) -> str:
    return path if path.startswith("/") else f"{WORKSPACE}/{path}"


def _result(reply: dict[str, Any], blobs: list[bytes]) -> Result:
    return Result(stdout=blobs[0], stderr=blobs[1], report=blobs[2], **reply)
