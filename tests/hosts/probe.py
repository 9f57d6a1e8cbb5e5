"""Prints the kind of the machine's engine, or `absent`, or fails with a remedy if it refuses."""

import os
import platform
import sys

import docker
import requests

from harness.waiting import SLOWDOWN


def causes(error):
    while error:
        yield error
        error = error.__cause__ or error.__context__


def remedy(error):
    """What to do about an engine that is there and refuses us; None if nothing is there."""
    for cause in causes(error):
        if isinstance(cause, PermissionError):
            return (
                "Join the group that owns its socket (sudo usermod -aG docker $USER) and log in "
                "again, or set DOCKER_HOST to a rootless engine of your own."
            )
        if isinstance(cause, requests.exceptions.SSLError | docker.errors.TLSParameterError):
            return "Check DOCKER_TLS_VERIFY, and the certificates in DOCKER_CERT_PATH."
        if isinstance(cause, docker.errors.APIError):
            return "Ask its administrator for access, or set DOCKER_HOST to another engine."
    return None


def kind(engine: docker.DockerClient) -> str:
    """The engine's name among the tests' hosts."""
    info = engine.info()
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        return "rootless"
    parts = engine.version().get("Components") or ()
    if any("Podman" in part["Name"] for part in parts):
        return "podman"
    # As with Docker Desktop, whose virtual machine has its own files and loopback.
    return "docker" if info["KernelVersion"] == platform.release() else "remote"


if __name__ == "__main__":
    try:
        print(kind(docker.from_env(timeout=30 * SLOWDOWN)))
    except (docker.errors.DockerException, OSError) as error:
        if advice := remedy(error):
            address = os.environ.get("DOCKER_HOST") or "/var/run/docker.sock"
            cause = list(causes(error))[-1]
            sys.exit(f"The container engine at {address} refuses you: {cause}\n{advice}")
        print("absent")
