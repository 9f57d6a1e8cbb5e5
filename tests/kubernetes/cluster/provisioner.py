"""Provisions and deletes the volumes of the storage class `directories`.

They behave as a cloud's disks do: one is made once its pod has a node, belongs to root, holds a
`lost+found`, and can be mounted on any node. Their size is not enforced.
"""

import http.client
import json
import shutil
import ssl
import sys
import threading
import time
import traceback
from pathlib import Path

from cluster.nodes import MAIN

CLASS = "directories"
PROVISIONER = "sandgate.test/directories"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
VOLUMES = "/api/v1/persistentvolumes"

directory = Path(sys.argv[1])
tls = ssl.create_default_context(cafile=directory / "pki/ca.crt")
tls.load_cert_chain(directory / "pki/plugin.crt", directory / "pki/plugin.key")


def request(method, path, body=None):
    connection = http.client.HTTPSConnection(MAIN.address, 6443, context=tls)
    connection.request(method, path, body and json.dumps(body))
    response = connection.getresponse()
    # An event may be seen twice, so its work may be done already.
    assert response.status < 300 or response.status in (404, 409), response.read()
    return response


def provision(claim):
    metadata, spec = claim["metadata"], claim["spec"]
    asked = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    if asked != PROVISIONER or spec.get("volumeName") or "deletionTimestamp" in metadata:
        return
    name = f"pvc-{metadata['uid']}"
    path = directory / "volumes" / name
    (path / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
    any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "storageClassName": CLASS,
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "persistentVolumeReclaimPolicy": "Delete",
        "local": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
    }
    metadata = {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}}
    request("POST", VOLUMES, {"metadata": metadata, "spec": volume})


def delete(volume):
    is_ours = volume["metadata"].get("annotations", {}).get(PROVISIONED_BY) == PROVISIONER
    if is_ours and volume["status"].get("phase") == "Released":
        shutil.rmtree(volume["spec"]["local"]["path"], ignore_errors=True)
        request("DELETE", f"{VOLUMES}/{volume['metadata']['name']}")


def watch(path, handle):
    """Each new watch begins with all the objects that exist."""
    while True:
        try:
            for event in map(json.loads, request("GET", f"{path}?watch=true")):
                if event["type"] in ("ADDED", "MODIFIED"):
                    handle(event["object"])
        except Exception:
            traceback.print_exc()
            time.sleep(1)


def main():
    storage_class = {
        "metadata": {"name": CLASS},
        "provisioner": PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    request("POST", "/apis/storage.k8s.io/v1/storageclasses", storage_class)
    threading.Thread(target=watch, args=(VOLUMES, delete), daemon=True).start()
    watch("/api/v1/persistentvolumeclaims", provision)


main()
