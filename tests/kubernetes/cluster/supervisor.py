"""PID 1 of the cluster's namespaces. It starts each part, and stops them when stdin closes.

The order of the stop matters: the end of this process kills whatever is left all at once, and
doing that to running pods has taken a host down. So it never ends while another process lives.
"""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
import traceback
from hashlib import sha256
from pathlib import Path

from cluster import isolation, parts

PATIENCE_SECONDS = 180


def say(text):
    # Whoever reads this may have died, which must not interrupt a stop.
    with contextlib.suppress(OSError):
        os.write(2, f"cluster: {text}\n".encode())


def wait_until(what, condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.3)


def other_processes():
    return sorted({int(name) for name in os.listdir("/proc") if name.isdigit()} - {1})


def pause_image():
    """An image that only sleeps, in the format of `docker save`."""

    def tar(files):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content))
        return buffer.getvalue()

    layer = tar({"sleep": Path(shutil.which("busybox")).read_bytes()})
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "config": {"Entrypoint": ["/sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config", "RepoTags": [parts.PAUSE_IMAGE], "Layers": ["layer"]}]
    documents = {"config": config, "manifest.json": manifest}
    return tar({"layer": layer} | {name: json.dumps(it).encode() for name, it in documents.items()})


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.running = {}
        # Held while a short command runs, so that the reaper does not take its exit status.
        self.calling = threading.Lock()

    def reap(self):
        while True:
            time.sleep(0.2)
            with self.calling, contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def call(self, *command, input=b""):
        """Gives the output, or None if the command failed."""
        with self.calling:
            done = subprocess.run(command, input=input, capture_output=True)
        return done.stdout.decode() if done.returncode == 0 else None

    def kubectl(self, *arguments):
        config = f"--kubeconfig={self.directory}/super-admin.conf"
        return self.call("kubectl", config, "--cache-dir=/run/kubectl", *arguments)

    def ctr(self, *arguments, input=b""):
        address = f"--address={self.directory}/containerd.sock"
        return self.call("ctr", address, "--namespace=k8s.io", *arguments, input=input)

    def launch(self, *programs):
        for part in programs:
            with Path(f"/var/log/{part.__name__}.log").open("wb") as log:
                self.running[part] = subprocess.Popen(
                    part(self.directory), stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )

    def end(self, *programs):
        for part in programs:
            if process := self.running.pop(part, None):
                process.terminate()
                process.wait(PATIENCE_SECONDS)

    def start(self, with_node):
        parts.make_credentials(self.directory)
        threading.Thread(target=self.reap, daemon=True).start()
        self.launch(parts.etcd, parts.api_server)
        wait_until("the API server", lambda: self.kubectl("get", "--raw=/readyz"))
        self.launch(parts.controller_manager, parts.scheduler)
        if with_node:
            self.launch(parts.containerd)
            pause = pause_image()
            wait_until("containerd", lambda: self.ctr("images", "import", "-", input=pause))
            self.launch(parts.kubelet, parts.proxy)
            ready = ("wait", "--for=condition=Ready", "--timeout=5s", f"node/{isolation.NODE_NAME}")
            wait_until("the node", lambda: self.kubectl(*ready))
        wait_until("a service account", lambda: self.kubectl("get", "serviceaccount", "default"))

    def delete_pods(self):
        def none_left():
            self.kubectl("delete", "pods", "-A", "--all", "--grace-period=1", "--wait=false")
            return self.kubectl("get", "pods", "-A", "-o", "name") == ""

        if parts.kubelet in self.running:
            wait_until("the pods to go", none_left)
            wait_until("their containers to go", lambda: self.ctr("tasks", "list", "-q") == "")

    def delete_containers(self):
        """Finds none, unless the kubelet failed at it."""
        if parts.containerd in self.running:
            for task in (self.ctr("tasks", "list", "-q") or "").split():
                self.ctr("tasks", "delete", "--force", task)

    def end_strays(self):
        with contextlib.suppress(TimeoutError):
            wait_until("the last processes", lambda: not other_processes(), 10)
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid in other_processes():
                with contextlib.suppress(OSError):
                    say(f"{number.name} for {Path(f'/proc/{pid}/comm').read_text().strip()}")
                    os.kill(pid, number)
                    wait_until("its end", lambda pid=pid: pid not in other_processes(), 5)
        while other_processes():
            time.sleep(1)

    def stop(self):
        """Takes every step, whichever fail. Tells whether all went well."""
        steps = (
            lambda: self.end(parts.controller_manager, parts.scheduler),
            self.delete_pods,
            lambda: self.end(parts.proxy, parts.kubelet),
            self.delete_containers,
            lambda: self.end(parts.containerd),
            lambda: self.end(parts.api_server, parts.etcd),
            self.end_strays,
            self.leave,
        )
        return all([attempt(step) for step in steps])  # noqa: C419 - no short circuit

    def leave(self):
        with self.calling:
            isolation.leave()


def attempt(step):
    try:
        step()
    except Exception:
        say(traceback.format_exc())
        return False
    return True


def main():
    directory = Path(sys.argv[1])
    isolation.enter(directory)
    cluster = Cluster(directory)

    def serve():
        cluster.start(with_node=sys.argv[2] == "all")
        say("ready")
        os.write(1, b"ready\n")
        sys.stdin.read()

    served = attempt(serve)
    stopped = cluster.stop()
    say("stopped")
    sys.exit(0 if served and stopped else 1)


main()
