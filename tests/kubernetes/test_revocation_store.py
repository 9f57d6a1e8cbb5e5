"""Revocations in ConfigMaps, between two replicas that share no file."""

import pytest

from harness import eventually, kubernetes
from harness.controller import StartError
from harness.outcomes import refused
from sandgate import SandboxError, SandboxSpec


def test_a_revocation_through_one_replica_holds_on_the_other(start_controller, images):
    first = start_controller(alone=True)
    key_file = f'installation_key_file = "{first.state_dir}/installation-key"'
    second = start_controller(key_file, alone=True)
    sandbox = first.client().create(SandboxSpec(image=images.busybox))
    tokens = [sandbox.delegate(["exec"], ttl=600) for _ in range(3)]

    command = first.client(token=tokens[0]).get(sandbox.id).spawn("sleep 600")
    second.client().revoke(tokens[0])
    with refused("INVALID_TOKEN", cause="revoked"):
        command.wait()
    first.client().revoke(tokens[1])
    second.restart()
    for token in tokens[:2]:
        with refused("INVALID_TOKEN", cause="revoked"):
            second.client(token=token).who_am_i()
    assert second.client(token=tokens[2]).who_am_i().token

    def error_code():
        try:
            first.client().who_am_i()
        except SandboxError as error:
            return error.code

    def delete(kind):
        label = f"sandgate.{kind}={first.installation_id}"
        kubernetes.kubectl("delete", "configmaps", "--all-namespaces", "--selector", label)

    delete("revocations")
    assert eventually(error_code) == "REVOCATIONS_UNREADABLE"
    with pytest.raises(StartError, match="is missing"):
        second.restart()
    delete("revocation-markers")
    assert second.start().client().who_am_i().administrator
