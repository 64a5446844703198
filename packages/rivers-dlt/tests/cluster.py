"""A stand-in for a cluster's API, for rivers' real Kubernetes executor. Identical in both packages.

Each Job runs as a local process on an empty disk. The executor reads its settings once, so each
scenario needs a process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import rivers as rs
from rivers._core import DevHost

from runs import Repo

_DISKS = ("TMPDIR", "DLT_DATA_DIR", "SLING_HOME_DIR")


class Pod:
    def __init__(self, job):
        self.job = job
        container = job["spec"]["template"]["spec"]["containers"][0]
        arguments = container["args"]
        self.judged_by = arguments[arguments.index("--step-key") + 1]
        self.memory = container.get("resources", {}).get("limits", {}).get("memory")
        variables = {v["name"]: v["value"] for v in container["env"] if "value" in v}
        variables |= dict.fromkeys(_DISKS, tempfile.mkdtemp())
        command = [sys.executable, "-m", "rivers", *arguments]
        self.process = subprocess.Popen(command, env=os.environ | variables, stdout=sys.stderr)

    def as_job(self):
        code = self.process.poll()
        if code is None:
            return self.job | {"status": {"active": 1}}
        failed = {"failed": 1, "conditions": [{"type": "Failed", "status": "True"}]}
        return self.job | {"status": failed if code else {"succeeded": 1}}

    def as_pod(self):
        # The kernel's SIGKILL is how a pod runs out of memory.
        code = self.process.poll() or 0
        ending = {"exitCode": 137, "reason": "OOMKilled"} if code == -9 else {"exitCode": code}
        container = {"name": "step", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        status = {"containerStatuses": [container | {"state": {"terminated": ending}}]}
        return {"metadata": {"name": self.job["metadata"]["name"]}, "status": status}


def _api(pods):
    class Api(BaseHTTPRequestHandler):
        def do_POST(self):
            job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            pods[job["metadata"]["name"]] = Pod(job)
            self.reply(job)

        def do_GET(self):
            path, _, query = self.path.partition("?")
            *_, kind, name = path.split("/")
            if kind == "jobs":
                self.reply(pods[name].as_job())
            elif kind == "codelocations":
                head = {"apiVersion": "rivers.io/v1alpha1", "kind": "CodeLocation"}
                self.reply(head | {"metadata": {"name": name}, "spec": {"image": "local"}})
            else:
                items = [pod.as_pod() for name, pod in pods.items() if query.endswith(name)]
                self.reply({"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": items})

        def do_DELETE(self):
            pod = pods[self.path.partition("?")[0].rpartition("/")[2]]
            pod.process.terminate()
            self.reply(pod.job)

        def reply(self, body):
            content = json.dumps(body).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    return Api


class Cluster(Repo):
    """The `repo` of a module, run in pods."""

    def __init__(self, module, storage, pods):
        self.repo = import_module(module).repo
        self.repo.resolve(storage)
        self._pods = pods

    def last_pod(self):
        return list(self._pods.values())[-1]

    def take_pods(self):
        """Those since the last call, once they have ended."""
        pods = list(self._pods.values())
        for pod in pods:
            pod.process.wait()
        self._pods.clear()
        return pods


def downstream(upstream):
    """An asset that depends on an output, and notes when it started."""

    def note() -> rs.Materialization:
        return rs.Materialization(metadata={"started": time.time()})

    return rs.Asset(note, name=f"after_{upstream}", deps=[rs.AssetDef.dep(upstream)])


def counted(name):
    """How often this has been called with the name, in any pod."""
    with open(f"calls-{name}", "a") as file:
        file.write(".")
        return file.tell()


def calls(name):
    return len(Path(f"calls-{name}").read_text())


@contextmanager
def running(module):
    pods = {}
    server = ThreadingHTTPServer(("127.0.0.1", 0), _api(pods))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    folder = Path(tempfile.mkdtemp())
    address = {"server": f"http://127.0.0.1:{server.server_port}"}
    settings = {
        "clusters": [{"name": "test", "cluster": address}],
        "users": [{"name": "test", "user": {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings))
    host = DevHost(str(folder / "storage"))
    for name in ("NAMESPACE", "CODE_LOCATION_IMAGE", "CODE_LOCATION_NAME", "CODE_LOCATION_ID"):
        os.environ[f"RIVERS_{name}"] = "default"
    os.environ.update(
        KUBECONFIG=str(folder / "kubeconfig"),
        RIVERS_MODULE=module,
        RIVERS_SURREAL_ENDPOINT=host.endpoint,
        NO_PROXY="127.0.0.1",
        HTTPS_PROXY="",
    )
    cluster = Cluster(module, rs.Storage.connect(host.endpoint), pods)
    try:
        yield cluster
    finally:
        for pod in pods.values():
            pod.process.kill()
        # Idle workers of the parallel executor would keep our output open.
        subprocess.run(["pkill", "-P", str(os.getpid()), "-f", "popen_loky"])
