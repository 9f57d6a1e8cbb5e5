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
from cluster.nodes import MAIN, PARTITION_TABLE, SPARE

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
        self.nodes = []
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

    def ctr(self, node, *arguments, input=b""):
        address = f"--address={self.directory}/{node.name}/containerd.sock"
        return self.call("ctr", address, "--namespace=k8s.io", *arguments, input=input)

    def launch(self, *programs):
        for part in programs:
            self.spawn(part, part.__name__, part(self.directory))

    def launch_on(self, node, part):
        command = part(self.directory, node)
        if node == SPARE:
            (holder,) = self.running[parts.spare_node]
            command = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts", *command]
        self.spawn(part, f"{part.__name__}-{node.name}", command)

    def spawn(self, part, name, command):
        # Go's collector would take much of a small machine's CPU, to save little memory.
        environment = {**os.environ, "GOGC": "300"}
        with Path(f"/var/log/{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        self.running.setdefault(part, []).append(process)

    def end(self, *programs):
        for part in programs:
            for process in self.running.pop(part, ()):
                process.terminate()
                process.wait(PATIENCE_SECONDS)

    def start(self, with_nodes):
        parts.make_credentials(self.directory)
        threading.Thread(target=self.reap, daemon=True).start()
        self.launch(parts.etcd, parts.api_server)
        wait_until("the API server", lambda: self.kubectl("get", "--raw=/readyz"))
        self.launch(parts.controller_manager, parts.scheduler)
        if with_nodes:
            self.launch(parts.spare_node, parts.provisioner, parts.proxy)
            wait_until("the spare node", (self.directory / SPARE.name / "ready").exists)
            for node in (MAIN, SPARE):
                self.start_node(node)
            names = [f"node/{node.name}" for node in self.nodes]
            ready = ("wait", "--for=condition=Ready", "--timeout=5s", *names)
            wait_until("the nodes", lambda: self.kubectl(*ready))
        wait_until("a service account", lambda: self.kubectl("get", "serviceaccount", "default"))

    def start_node(self, node):
        self.launch_on(node, parts.containerd)
        pause = pause_image()
        wait_until("containerd", lambda: self.ctr(node, "images", "import", "-", input=pause))
        self.nodes.append(node)
        self.launch_on(node, parts.kubelet)

    def tasks(self):
        """Each node's, as its containerd lists them. None stands for a failed listing."""
        return {node: self.ctr(node, "tasks", "list", "-q") for node in self.nodes}

    def delete_pods(self):
        def none_left():
            self.kubectl("delete", "pods", "-A", "--all", "--grace-period=1", "--wait=false")
            return self.kubectl("get", "pods", "-A", "-o", "name") == ""

        if self.nodes:
            # A test may have died with the spare node cut off.
            self.call("nft", "delete", "table", "inet", PARTITION_TABLE)
            wait_until("the pods to go", none_left)
            wait_until("their containers to go", lambda: set(self.tasks().values()) == {""})

    def delete_containers(self):
        """Finds none, unless a kubelet failed at it."""
        for node, tasks in self.tasks().items():
            for task in (tasks or "").split():
                self.ctr(node, "tasks", "delete", "--force", task)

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
            lambda: self.end(parts.controller_manager, parts.scheduler, parts.provisioner),
            self.delete_pods,
            lambda: self.end(parts.proxy, parts.kubelet),
            self.delete_containers,
            lambda: self.end(parts.containerd, parts.spare_node),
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
        cluster.start(with_nodes=sys.argv[2] == "all")
        say("ready")
        os.write(1, b"ready\n")
        sys.stdin.read()

    served = attempt(serve)
    stopped = cluster.stop()
    say("stopped")
    sys.exit(0 if served and stopped else 1)


main()
