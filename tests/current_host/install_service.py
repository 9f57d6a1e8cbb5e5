"""Installs and starts the systemd unit with the manual's own commands."""

import subprocess

from harness import ROOT, program
from harness.markdown import code_blocks

blocks = code_blocks(ROOT / "docs/operations.md")
script = next(block.code for block in blocks if "systemctl enable" in block.code)
# The programs are already built, and this runs as root.
script = script.replace("target/release", str(program("sandgate").parent))
prelude = 'cargo() { :; }; sudo() { "$@"; }; rm -rf ~/sandgate-client\n'
subprocess.run(["bash", "-ec", prelude + script], cwd=ROOT, check=True)
