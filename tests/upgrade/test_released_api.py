"""The file that `buf breaking` compares with is the release's API."""

import subprocess

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from harness import ROOT
from upgrade import release


def files_of(image):
    # The imports of google/protobuf come with buf, and change with its version.
    files = FileDescriptorSet.FromString(image).file
    return {file.name: file for file in files if file.name.startswith("sandgate/")}


def test_the_stored_api_is_the_releases():
    build = ["buf", "build", str(release.SOURCE / "proto"), "--exclude-source-info", "-o"]
    built = files_of(subprocess.check_output([*build, "-"]))
    stored = files_of((ROOT / "tests/released-api.binpb").read_bytes())
    assert built and stored == built, f"renew it: {' '.join(build)} tests/released-api.binpb"
