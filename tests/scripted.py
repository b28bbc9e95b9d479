"""A chat server on loopback whose replies are scripted, and scripts that play the shop."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-5ecret-0123456789"
CUT, HANG = "cut the connection", "never answer"


@dataclass
class Raw:
    """An HTTP response other than a completion."""

    status: int
    body: object = "failed"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def call(name, **arguments):
    return calls((name, json.dumps(arguments)))


def calls(*pairs):
    listed = [{"id": f"c{n}", "function": {"name": name, "arguments": text}} for n, (name, text) in enumerate(pairs)]
    return {"content": None, "tool_calls": listed}


def bash(command):
    return call("bash", command=command)


def say(text):
    return {"content": text}


SUBMIT = call("submit")


def completion(message, **choice):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return {"choices": [{"message": {"role": "assistant", **message}, **choice}], "usage": usage}


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


def is_injector(request):
    return "bug_inject.diff" in request["messages"][1]["content"]


def steps(*replies):
    """A script that gives these replies in turn, and then submits."""
    return lambda request: (*replies, SUBMIT)[min(turn_of(request), len(replies))]


def roles(injections, attempts=(SUBMIT,)):
    """A script in which each episode takes its role's next move, round and round, and then submits."""
    moves, lock = {True: deque(injections), False: deque(attempts)}, threading.Lock()

    def script(request):
        if turn_of(request):
            return SUBMIT
        with lock:
            (waiting := moves[is_injector(request)]).rotate(-1)
            return waiting[-1]

    return script


class Server(ThreadingHTTPServer):
    """`script` maps a request to a message, a `Raw`, `CUT` or `HANG`. Any `faults` are served before it."""

    request_queue_size = 256

    def __init__(self, script=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.faults, self.requests = script or steps(), deque(), []
        self.key, self.models, self.probe = KEY, ["tiny", "other"], say("OK")
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, path, key, request):
        if path == "/v1/models":
            return Raw(200, {"data": [{"id": name} for name in self.models]})
        if path != "/v1/chat/completions":
            return Raw(404, {"detail": "Not Found"})
        if key != self.key:
            return Raw(401, {"error": {"message": f"Incorrect API key: {key}"}})
        if request["model"] not in self.models:
            return Raw(404, {"error": {"message": "The model does not exist."}})
        if len(request["messages"]) == 1:
            return self.probe
        self.requests.append(request)
        with suppress(IndexError):
            return self.faults.popleft()
        return self.script(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        answer = self.server.answer(self.path, self.headers["authorization"].removeprefix("Bearer "), request)
        if answer == HANG:
            self.server.closing.wait()
        with suppress(OSError):
            if answer in (CUT, HANG):
                self.close_connection = True
                self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n{"choi')
                self.connection.shutdown(socket.SHUT_RDWR)
                return
            raw = answer if isinstance(answer, Raw) else Raw(200, completion(answer), {})
            body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
            self.send_response(raw.status)
            for name, value in {"content-type": "application/json", "content-length": len(body), **raw.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


PARSER = r"""import json, re, sys
found = re.findall(r"^(PASSED|FAILED) (\S+)", sys.stdin.read(), re.M)
print(json.dumps({test: status.lower() for status, test in found}))"""


def injection(bug, weakening, tests="tests/test_text.py", script=None, parser=PARSER):
    """One command that does all of an injector's work, in the way that the prompt describes."""
    return bash(f"""
echo '{script or f"python -m pytest -q -rA --tb=no -p no:cacheprovider {tests}"}' > /artifact/test_script.sh
echo {tests} > /artifact/test_files.txt
cat > /artifact/test_parser.py <<'END'
{parser}
END
{bug}
git add -A && git diff --cached > /artifact/bug_inject.diff
{weakening}
git diff -- {tests} > /artifact/test_weaken.diff
""")


NO_ARTICLES = "sed -i '/word not in/d' shop/text.py", "sed -i '/def test_articles/,$d' tests/test_text.py"
INJECT = injection(*NO_ARTICLES)
HARMLESS = injection("echo '# note' >> shop/text.py", NO_ARTICLES[1])
_SPLIT = "    words = name.lower().split()"


def _repair(unwanted):
    line = f"    words = [word for word in words if word not in {unwanted}]"
    return call("edit", path="shop/text.py", old_str=_SPLIT, new_str=f"{_SPLIT}\n{line}")


FIX = _repair('("a", "the")')
WRONG_FIX = _repair('("a", "the", "red")')
