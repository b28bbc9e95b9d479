"""A server on loopback that answers as GitHub's REST API is documented to."""

import hashlib
import json
import re
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "ghp_5ecret0123456789"


class Hub(ThreadingHTTPServer):
    """It has the repository `acme/shop`. Any `faults`, each a status, headers and a message, are served first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pulls, self.commits, self.issues = [], {}, {}
        self.faults, self.answered, self.page_size = deque(), [], 2

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def answer(self, target, headers):
        if self.faults:
            status, more, message = self.faults.popleft()
            return status, more, {"message": message}
        if headers["authorization"] not in (None, f"Bearer {TOKEN}"):
            return 401, {}, {"message": f"Bad credentials: {headers['authorization']}"}
        query = dict(parse_qsl(urlsplit(target).query))
        path = re.sub(r"^/(repos/acme/shop|repositories/42)/", "", urlsplit(target).path)
        if path.startswith("issues/") and int(path[7:]) in self.issues:
            return 200, {}, self.issues[int(path[7:])]
        if found := re.fullmatch(r"pulls/(\d+)/commits", path):
            rows = self.commits[int(found[1])]
        elif path == "pulls" and query.get("state") == "closed":
            gone = () if headers["x-github-api-version"] == "2022-11-28" else ("merge_commit_sha",)
            rows = [{key: value for key, value in pull.items() if key not in gone} for pull in reversed(self.pulls)]
        else:
            return 404, {}, {"message": "Not Found"}
        page = int(query.get("page", 1))
        following = f'<{self.url}/repositories/42/{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        link = {"link": following} if len(rows) > page * self.page_size else {}
        return 200, link, rows[(page - 1) * self.page_size : page * self.page_size]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, value = self.server.answer(self.path, self.headers)
        body = json.dumps(value).encode()
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if status == 200 and self.headers["if-none-match"] == etag:
            status, body = 304, b""
        self.server.answered.append((status, self.path))
        self.send_response(status)
        for name, text in {"etag": etag, "content-length": len(body), **headers}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
