"""What the tests of builds share."""

import textwrap

import pytest

from harness.host import list_images
from harness.outcomes import output
from sandgate import SandboxSpec

NEEDS_AN_ENGINE = pytest.mark.not_on("kubernetes", reason="builds need Docker or Podman")
# Its output differs each time that a step really runs.
STAMP = "RUN cat /proc/sys/kernel/random/uuid >/stamp"


def write(folder, dockerfile, files=None):
    for name, text in {"Dockerfile": textwrap.dedent(dockerfile), **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def printed(client, built, command):
    """What a command prints in a sandbox of this image."""
    with client.managed(SandboxSpec(image=built.image)) as sandbox:
        return output(sandbox, command)


def unnamed_images(engine, controller):
    """The images that this controller's builds left, and that nothing needs."""
    images = list_images(engine, filters={"label": "sandgate.build", "dangling": True})
    ours = controller.installation_id
    return [each["Id"] for each in images if each["Labels"]["sandgate.build"].startswith(ours)]
