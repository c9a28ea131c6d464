"""Runs a command and downloads its result, with nothing but Python's standard library.

HANDOFF_URL=... HANDOFF_API_KEY=... python3 examples/plain_http.py [WORKSPACE]
"""

import base64
import hashlib
import json
import os
import sys
import urllib.error
import urllib.request
import uuid

API = os.environ["HANDOFF_URL"].rstrip("/") + "/v1"
WORKSPACE = sys.argv[1] if len(sys.argv) > 1 else "python-example"


def call(method, path, body=None, content_type="application/json"):
    headers = {"Authorization": "Bearer " + os.environ["HANDOFF_API_KEY"]}
    if body is not None:
        # If the answer is lost, send the same key again: the action still runs once.
        headers.update({"Content-Type": content_type, "Idempotency-Key": str(uuid.uuid4())})
    try:
        return urllib.request.urlopen(urllib.request.Request(API + path, body, headers, method=method), timeout=90)
    except urllib.error.HTTPError as error:
        problem = json.load(error)
        sys.exit(f"{problem['code']}: {problem['detail']}")


def completed(response):
    operation = json.load(response)
    while operation["state"] in ("queued", "preparing", "running", "exporting") and not operation["blockedBy"]:
        operation = json.load(call("GET", f"/operations/{operation['id']}?wait=30"))
    if operation["state"] != "completed":
        sys.exit(f"It is {operation['state']}; see: handoff show {operation['id']}")
    return operation


path = f"/workspaces/{WORKSPACE}/files/words.txt?overwrite=true"
completed(call("PUT", path, b"pear\napple\nfig\n", "application/octet-stream"))

request = {
    "kind": "exec",
    "command": ["sort", "-o", "sorted.txt", "words.txt"],
    "outputs": [{"path": "sorted.txt", "clean": True}],
}
operation = completed(call("POST", f"/workspaces/{WORKSPACE}/operations", json.dumps(request).encode()))

download = call("GET", f"/operations/{operation['id']}/files/sorted.txt")
content = download.read()
digest = base64.b64encode(hashlib.sha256(content).digest()).decode()
if download.headers["Repr-Digest"] != f"sha-256=:{digest}:":
    sys.exit("The download does not match its digest.")
print(f"version {operation['handoff']['version']}:", *content.decode().split())
