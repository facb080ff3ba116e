"""A hub on loopback. It answers as the real one, with a second server for large files, or as a mirror."""

import contextlib
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

LARGE_BYTES = 1000


@dataclass
class Request:
    server: str
    method: str
    path: str
    authorization: str | None
    range: str | None


def etag_of(data):
    if len(data) >= LARGE_BYTES:
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub:
    def __init__(self):
        self.url = self.content_url = ""
        self.commits = {}  # (repository, revision) -> (commit, files)
        self.requests = []
        self.mirror = False
        self.token = None
        self.refusals = []  # (status, headers) or (status, headers, body) for the next requests
        self.bodies = []  # for the next downloads of a large file: functions of what would have been sent
        self.ranges = True

    def publish(self, repository, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[repository, revision] = self.commits[repository, commit] = commit, files
        return commit

    def downloads(self):
        return [r for r in self.requests if r.server == "content" and r.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def refuse(self, status, code, **headers):
        self.reply(status, {} if self.server.hub.mirror else {"X-Error-Code": code, **headers})

    def send_file(self, data, headers):
        hub, asked = self.server.hub, self.headers["Range"]
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked and hub.ranges else 0
        body = data[start:]
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        headers["Content-Length"] = len(body)
        if hub.bodies and self.command == "GET" and len(data) >= LARGE_BYTES:
            body = hub.bodies.pop(0)(body)
        self.reply(206 if start else 200, headers, body)

    def do_GET(self):
        hub, role = self.server.hub, self.server.role
        hub.requests.append(
            Request(role, self.command, self.path, self.headers["Authorization"], self.headers["Range"])
        )
        if hub.refusals:
            return self.reply(*hub.refusals.pop(0))
        if self.path.startswith("/renamed/"):
            return self.reply(307, {"Location": self.path.replace("/renamed/", "/org/", 1)})
        listing = self.path.startswith("/api/")
        repository, _, rest = self.path.removeprefix("/api")[1:].partition(
            "/revision/" if listing else "/resolve/"
        )
        revision, _, name = map(unquote, rest.partition("/"))
        if (repository, "main") not in hub.commits:
            return self.refuse(404 if hub.mirror else 401, "RepoNotFound")
        if role == "hub" and hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.refuse(403, "GatedRepo")
        if (repository, revision) not in hub.commits:
            return self.refuse(404, "RevisionNotFound")
        commit, files = hub.commits[repository, revision]
        if listing:
            info = {"sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, {}, json.dumps(info).encode())
        if name not in files:
            return self.refuse(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        data = files[name]
        if role == "content":
            return self.send_file(data, {"ETag": '"another-hash"'})
        if hub.mirror or len(data) < LARGE_BYTES:
            return self.send_file(data, {"X-Repo-Commit": commit, "ETag": f'W/"{etag_of(data)}"'})
        linked = {
            "X-Linked-Etag": f'"{etag_of(data)}"',
            "X-Linked-Size": len(data),
            "ETag": '"of-the-redirect"',
        }
        return self.reply(
            302, {"X-Repo-Commit": commit, **linked, "Location": hub.content_url + self.path}, b"moved"
        )

    do_HEAD = do_GET


@contextlib.contextmanager
def serve(hub, role):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub, server.role = hub, role
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def running_hub():
    hub = Hub()
    with serve(hub, "hub") as port, serve(hub, "content") as content_port:
        hub.url, hub.content_url = f"http://127.0.0.1:{port}", f"http://localhost:{content_port}"
        yield hub
