# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["grpcio-tools==1.68.1", "mypy-protobuf==3.6.0", "protobuf==5.28.1"]
# ///
"""Generates `sandgate.v1` from the proto files: `uv run scripts/generate_stubs.py [--check]`.

Generated code refuses a runtime older than its generator, so the generator is pinned to the
oldest release that the package supports.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
PROTO = PACKAGE.parent / "proto"
STUBS = PACKAGE / "src/sandgate/v1"
MYPY_PLUGIN = Path(sys.executable).with_name("protoc-gen-mypy_grpc")


def read_stubs(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.glob("*_pb2*.py*")}


def generate() -> dict[str, bytes]:
    sources = sorted(PROTO.glob("sandgate/v1/*.proto"))
    services = [path for path in sources if re.search(rb"^service ", path.read_bytes(), re.M)]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}"]
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([*protoc, f"--python_out={out}", f"--pyi_out={out}", *sources], check=True)
        # mypy-protobuf's types tie each RPC to its request and its response.
        typed = [f"--plugin={MYPY_PLUGIN}", f"--mypy_grpc_out=quiet:{out}"]
        subprocess.run([*protoc, f"--grpc_python_out={out}", *typed, *services], check=True)
        return read_stubs(Path(out, "sandgate/v1"))


def required_floors(stubs: dict[str, bytes]) -> set[str]:
    text = b"".join(stubs.values()).decode()
    grpcio = re.findall(r"GRPC_GENERATED_VERSION = '(.+)'", text)
    protobuf = re.findall(r"Protobuf Python Version: (\S+)", text)
    return {f"grpcio>={v}" for v in grpcio} | {f"protobuf>={v}" for v in protobuf}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the stubs are out of date")
    check = parser.parse_args().check

    wanted, present = generate(), read_stubs(STUBS)
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"out of date: {', '.join(stale)}. Run `uv run {sys.argv[0]}`.")
    for name in stale:
        if name in wanted:
            (STUBS / name).write_bytes(wanted[name])
        else:
            (STUBS / name).unlink()

    declared = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["dependencies"]
    if missing := required_floors(wanted) - set(declared):
        sys.exit(f"pyproject.toml must require {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()
