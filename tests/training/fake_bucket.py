"""The part of Cloud Storage's JSON API that gcsfs uses, in memory, on loopback. It has one bucket."""

import email
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

BUCKET = "bucket"


class FakeBucket(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects: dict[str, bytes] = {}
        self.is_writable = lambda name: True


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, query = self.parse_url()
        objects = dict(self.server.objects)
        if name == "":
            prefix = query.get("prefix", "")
            children = [key.removeprefix(prefix) for key in sorted(objects) if key.startswith(prefix)]
            prefixes = sorted({f"{prefix}{child.partition('/')[0]}/" for child in children if "/" in child})
            items = [self.describe_object(prefix + child, objects) for child in children if "/" not in child]
            self.respond(200, {"kind": "storage#objects", "items": items, "prefixes": prefixes})
        elif name not in objects:
            self.respond(404)
        elif query.get("alt") == "media":
            start, _, end = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
            self.respond(200, objects[name][int(start) : int(end) + 1 if end else None])
        else:
            self.respond(200, self.describe_object(name, objects))

    def do_POST(self):
        name, query = self.parse_url()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if name is None:
            return self.respond(404)
        if query.get("uploadType") == "resumable":
            location = f"{self.server.url}/b/{BUCKET}/o/{quote(json.loads(body)['name'], safe='')}"
            return self.respond(200, {}, Location=location)
        if query.get("uploadType") == "multipart":
            message = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            metadata, body = (part.get_payload(decode=True) for part in message.get_payload())
            name = json.loads(metadata)["name"]
        if not self.server.is_writable(name):
            return self.respond(403)
        self.server.objects[name] = body
        return self.respond(200, self.describe_object(name, self.server.objects))

    def do_DELETE(self):
        self.respond(404 if self.server.objects.pop(self.parse_url()[0], None) is None else 200, {})

    def parse_url(self):
        """Return the object's name, "" for the collection or None for another bucket, and the query."""
        url = urlsplit(self.path)
        _, separator, name = url.path.partition(f"/b/{BUCKET}/o")
        return unquote(name.lstrip("/")) if separator else None, dict(parse_qsl(url.query))

    def describe_object(self, name, objects):
        return {"bucket": BUCKET, "name": name, "size": str(len(objects[name]))}

    def respond(self, status, content=None, **headers):
        content = (
            {"error": {"code": status, "message": self.responses[status][0]}} if content is None else content
        )
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": len(body), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
