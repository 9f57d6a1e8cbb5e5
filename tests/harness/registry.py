"""A real image registry on loopback, which demands a password."""

import gzip
import hashlib
import json
import re
import shutil
import subprocess

import bcrypt
import requests

from harness.images import ARCHITECTURE, SEARCH_PATH, busybox_with, image_config
from harness.paths import CACHE
from harness.waiting import eventually

USER = "puller"
# With these characters, the two alphabets of base64 differ.
PASSWORD = "s3cret>>>???~~~"
MEDIA = "application/vnd.docker"


class Registry:
    def __init__(self, directory):
        self._directory = directory
        self._log = directory / "registry.log"
        self._http = requests.Session()
        self._http.auth = (USER, PASSWORD)
        self._http.trust_env = False

    def __enter__(self):
        unpacked = shutil.which("docker-registry", path=CACHE / "debs/usr/bin")
        binary = unpacked or shutil.which("docker-registry") or shutil.which("registry")
        assert binary, "there is no registry program: ./tests/run fetches it"
        passwords, config = self._directory / "htpasswd", self._directory / "registry.yml"
        hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        passwords.write_text(f"{USER}:{hashed}\n")
        settings = {
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {"filesystem": {"rootdirectory": str(self._directory / "data")}},
            "auth": {"htpasswd": {"realm": "tests", "path": str(passwords)}},
        }
        config.write_text(json.dumps(settings))
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([binary, "serve", config], stdout=log, stderr=log)
        listening = re.compile(r"listening on (127\.0\.0\.1:\d+)")
        self.address = eventually(lambda: listening.search(self._log.read_text()))[1]
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def push(self, repository, files):
        """Publishes busybox with `files` as `repository:1`, and gives that image's full name."""
        self._put(repository, "1", self._manifest(repository, files, ARCHITECTURE))
        return f"{self.address}/{repository}:1"

    def push_builds(self, repository: str, architectures: list[str]) -> str:
        """As `push`, with one build for each architecture, which `/mark` and `$BUILD` name."""
        builds = []
        for name in architectures:
            manifest = self._manifest(repository, {"/mark": name.encode()}, name, f"BUILD={name}")
            platform = {"os": "linux", "architecture": name}
            builds.append({**self._put(repository, name, manifest), "platform": platform})
        kind = f"{MEDIA}.distribution.manifest.list.v2+json"
        self._put(repository, "1", {"schemaVersion": 2, "mediaType": kind, "manifests": builds})
        return f"{self.address}/{repository}:1"

    def _manifest(self, repository: str, files: dict, architecture: str, *env: str) -> dict:
        root = busybox_with(files)
        settings = {"Env": [SEARCH_PATH, *env]}
        config = image_config(hashlib.sha256(root).hexdigest(), settings, architecture)
        config = self._upload(repository, config)
        layer = self._upload(repository, gzip.compress(root, 1))
        return {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.distribution.manifest.v2+json",
            "config": {"mediaType": f"{MEDIA}.container.image.v1+json", **config},
            "layers": [{"mediaType": f"{MEDIA}.image.rootfs.diff.tar.gzip", **layer}],
        }

    def _put(self, repository: str, tag: str, manifest: dict) -> dict:
        """Gives the manifest's descriptor."""
        body, kind = json.dumps(manifest).encode(), manifest["mediaType"]
        url = f"http://{self.address}/v2/{repository}/manifests/{tag}"
        self._http.put(url, body, headers={"Content-Type": kind}).raise_for_status()
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        return {"mediaType": kind, "digest": digest, "size": len(body)}

    def _upload(self, repository, blob):
        digest = f"sha256:{hashlib.sha256(blob).hexdigest()}"
        begun = self._http.post(f"http://{self.address}/v2/{repository}/blobs/uploads/")
        begun.raise_for_status()
        done = self._http.put(begun.headers["Location"], blob, params={"digest": digest})
        done.raise_for_status()
        return {"digest": digest, "size": len(blob)}
