"""A real image registry on loopback, which demands a password."""

import gzip
import hashlib
import json
import re
import shutil
import subprocess

import bcrypt
import requests

from harness.images import busybox_with, image_config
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
        root = busybox_with(files)
        config = self._upload(repository, image_config(hashlib.sha256(root).hexdigest()))
        layer = self._upload(repository, gzip.compress(root, 1))
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.distribution.manifest.v2+json",
            "config": {"mediaType": f"{MEDIA}.container.image.v1+json", **config},
            "layers": [{"mediaType": f"{MEDIA}.image.rootfs.diff.tar.gzip", **layer}],
        }
        url = f"http://{self.address}/v2/{repository}/manifests/1"
        headers = {"Content-Type": manifest["mediaType"]}
        self._http.put(url, json.dumps(manifest), headers=headers).raise_for_status()
        return f"{self.address}/{repository}:1"

    def _upload(self, repository, blob):
        digest = f"sha256:{hashlib.sha256(blob).hexdigest()}"
        begun = self._http.post(f"http://{self.address}/v2/{repository}/blobs/uploads/")
        begun.raise_for_status()
        done = self._http.put(begun.headers["Location"], blob, params={"digest": digest})
        done.raise_for_status()
        return {"digest": digest, "size": len(blob)}
