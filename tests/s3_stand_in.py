"""Just enough of S3's REST API for pyarrow, with a policy that grants one prefix and answers as AWS documents."""

import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

STAMP = "2027-01-01T00:00:00.000Z"


def unchunked(stream):
    parts = []
    while size := int(stream.readline().partition(b";")[0], 16):
        parts.append(stream.read(size + 2)[:-2])
    while stream.readline().strip():
        pass
    return b"".join(parts)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path).partition("/bucket")[2][1:], dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.body()
        if not query.get("prefix", key).startswith(self.server.prefix):
            return self.deny()
        if "list-type" in query:
            return self.reply(self.listing(query["prefix"], query.get("delimiter")))
        if "uploads" in query:
            return self.reply(b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
        if self.command == "POST":
            return self.reply(b"<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>")
        if self.command == "PUT":
            objects[key] = body  # no file here needs a second part
        elif self.command == "DELETE":
            objects.pop(key, None)
        elif key not in objects:
            return self.deny()  # only one who may list the whole bucket is told that a key is missing
        else:
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            return self.reply(objects[key][int(first) : int(last) + 1 if last else None])
        return self.reply(b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        framed = io.BytesIO(unchunked(self.rfile))  # AWS frames it again, to end it with a checksum
        return unchunked(framed) if "aws-chunked" in self.headers.get("Content-Encoding", "") else framed.read()

    def listing(self, prefix, delimiter):
        keys = [key for key in self.server.objects.copy() if key.startswith(prefix)]
        entry = f"<Contents><Key>{{}}</Key><Size>1</Size><LastModified>{STAMP}</LastModified></Contents>"
        entries = [entry.format(key) for key in sorted(keys) if not (delimiter and delimiter in key[len(prefix) :])]
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(entries)}</ListBucketResult>".encode()

    def deny(self):
        self.reply(b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def log_message(self, *_):
        pass


@contextmanager
def s3(prefix):
    """A server on loopback. Its `query` ends a URI that names it, and `objects` holds the bucket."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.prefix, server.objects = prefix, {}
        server.query = f"?endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
