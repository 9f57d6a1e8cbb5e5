import copy
import dataclasses
import pickle
from pathlib import Path

import pytest

from sandgate import InvalidArgumentError, SandboxSpec, Secret, Service
from sandgate._spec import to_message
from sandgate.v1 import spec_pb2

EVERYTHING = {
    "name": "n",
    "working_dir": "/w",
    "max_lifetime_seconds": 9,
    "mem_limit": 1 << 30,
    "cpus": 1,
    "pids_limit": 7,
    "network_mode": "bridge",
    "no_new_privileges": False,
    "cap_drop_all": False,
    "cap_add": ["CHOWN"],
    "volumes": {Path("/h"): {"bind": "/c", "mode": "rw"}},
    "labels": {"a": "b"},
    "env": {"KEY": "hunter2"},
    "user": 0,
    "shell": ["bash", "-c"],
    "platform": "linux/arm64",
    "shm_size": "1g",
    "read_only_root": True,
    "runtime": "runsc",
    "idle_timeout_seconds": 5,
    "disk_limit": "2G",
    "allow_hosts": ["example.org"],
    "profile": "dev",
    "resume_on_use": True,
    "secrets": {"TOKEN": Secret(value="hunter2", hosts=["example.org"])},
    "services": {"db": Service(image="d", env={"KEY": "hunter2"}, depends_on=["other"])},
    "aliases": ["main"],
    "run_entrypoint": True,
    "entrypoint": [],
    "command": "serve --fast",
    "ready": ["ls", "/up"],
    "ready_timeout_seconds": 5,
}


def sent(spec):
    return {field.name: value for field, value in to_message(spec).ListFields()}


def test_defaults_are_shown_and_not_sent():
    spec = SandboxSpec(image="i")
    assert (spec.working_dir, spec.max_lifetime_seconds) == ("/workspace", 3600)
    assert (spec.mem_limit, spec.cpus, spec.pids_limit) == ("2g", 2.0, 512)
    assert (spec.network_mode, spec.shell, spec.cap_add, spec.env) == ("none", ("sh", "-c"), (), {})
    assert sent(spec) == {"image": "i"}


def test_a_given_value_is_sent_though_it_equals_the_default():
    spec = SandboxSpec(image="i", cpus=2.0, mem_limit="2g", pids_limit=512)
    assert sent(spec) == {"image": "i", "cpus": 2.0, "mem_limit": "2g", "pids_limit": 512}
    assert spec != SandboxSpec(image="i")


@pytest.mark.parametrize(
    "clone", [dataclasses.replace, copy.deepcopy, lambda spec: pickle.loads(pickle.dumps(spec))]
)
@pytest.mark.parametrize("fields", [{"cpus": 2.0}, EVERYTHING])
def test_a_copy_asks_for_the_same(clone, fields):
    spec = SandboxSpec(image="i", **fields)
    assert sent(clone(spec)) == sent(spec)
    assert {clone(spec)} == {spec}


def test_every_field_reaches_the_request():
    assert {field.name for field in dataclasses.fields(SandboxSpec)} == {"image", *EVERYTHING}
    request = sent(SandboxSpec(image="i", **EVERYTHING))
    assert request.keys() == {"image", *EVERYTHING}
    assert (request["mem_limit"], request["user"]) == ("1073741824", "0")
    assert list(request["volumes"]) == [spec_pb2.Volume(source="/h", target="/c", writable=True)]


def test_every_field_of_a_service_reaches_the_request():
    names = {field.name for field in dataclasses.fields(Service)}
    assert names == set(spec_pb2.Service.DESCRIPTOR.fields_by_name)
    values = {**EVERYTHING, "image": "d", "depends_on": ["other"], "one_shot": True}
    services = {
        "all": Service(**{name: values[name] for name in names}),
        "bare": Service(image="d"),
    }
    request = sent(SandboxSpec(image="i", services=services))["services"]
    assert {field.name for field, _ in request["all"].ListFields()} == names
    assert (request["all"].command.text, request["all"].ready.argv) == (
        "serve --fast",
        ["ls", "/up"],
    )
    assert request["bare"] == spec_pb2.Service(image="d")


def test_a_profile_chooses_only_what_the_spec_leaves_out():
    hardened = SandboxSpec(image="i")
    dev = dataclasses.replace(hardened, profile="dev")
    assert sent(dev) == {"image": "i", "profile": "dev"}
    assert (hardened.no_new_privileges, dev.no_new_privileges) == (True, False)
    assert "no_new_privileges=False" in repr(dev)
    assert sent(dataclasses.replace(dev, no_new_privileges=True))["no_new_privileges"] is True
    assert hardened == SandboxSpec(image="i", no_new_privileges=True)


def test_none_is_said_explicitly():
    nothing = dict.fromkeys(["working_dir", "mem_limit", "cpus", "pids_limit", "network_mode"])
    assert sent(SandboxSpec(image="i", **nothing)) == {
        "image": "i",
        "keep_image_working_dir": True,
        "mem_limit": "unlimited",
        "unlimited_cpus": True,
        "unlimited_pids": True,
        "network_mode": "default",
    }


def test_a_volume_without_a_mode_is_read_only():
    (volume,) = sent(SandboxSpec(image="i", volumes={"v": {"bind": "/c"}}))["volumes"]
    assert not volume.writable


def test_it_is_frozen_all_the_way_down():
    labels = {"a": "b"}
    spec = SandboxSpec(image="i", labels=labels, volumes={"v": {"bind": "/c"}})
    labels["a"] = "changed"
    assert spec.labels == {"a": "b"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.image = "other"
    with pytest.raises(TypeError):
        spec.volumes["v"]["mode"] = "rw"
    with pytest.raises(TypeError):
        SandboxSpec("positional")


def test_variables_stay_out_of_its_repr():
    assert "hunter2" not in repr(SandboxSpec(image="i", **EVERYTHING))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("image", ""),
        ("image", None),
        ("mem_limit", ""),
        ("mem_limit", True),
        ("pids_limit", -1),
        ("pids_limit", 1 << 40),
        ("cpus", "2"),
        ("max_lifetime_seconds", None),
        ("cap_drop_all", None),
        ("cap_drop_all", "no"),
        ("no_new_privileges", None),
        ("resume_on_use", "yes"),
        ("profile", ""),
        ("cap_add", "CHOWN"),
        ("shell", []),
        ("env", {"A": 1}),
        ("env", ["A=1"]),
        ("secrets", {"TOKEN": "hunter2"}),
        ("volumes", {"/h": "/c"}),
        ("volumes", {"/h": {"bind": "/c", "mode": "rwx"}}),
        ("volumes", {"/h": {"bind": "/c", "mod": "rw"}}),
    ],
)
def test_a_value_that_cannot_be_sent_is_refused_by_its_field(field, value):
    with pytest.raises(InvalidArgumentError, match=f"^{field}: ") as raised:
        SandboxSpec(**{"image": "i", field: value})
    assert raised.value.metadata == {"field": field}
