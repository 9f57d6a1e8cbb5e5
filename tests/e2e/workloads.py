"""Commands to test with, and ways to see what became of them."""

import hashlib
import random

from harness import eventually

# A lifetime or idle timeout to wait out, in which a loaded machine still gets a call through.
BRIEF_SECONDS = 8
# Shorter than the grace after which a command that has merely lost its stream is ended.
PROMPTLY = 40

# Writes as many MiB as its argument says, no two alike, and keeps count in a file.
NOISE = """
import random, sys
block = random.Random(1).randbytes(1 << 20)
for index in range(int(sys.argv[1])):
    sys.stdout.buffer.write(b"%8d" % index + block[8:])
    sys.stdout.buffer.flush()
    with open(sys.argv[2], "a") as count:
        count.write("x")
"""


def noise(mebibytes, count_file="/dev/null"):
    return ["python3", "-c", NOISE, str(mebibytes), count_file]


def noise_digest(mebibytes):
    block, digest = random.Random(1).randbytes(1 << 20), hashlib.sha256()
    for index in range(mebibytes):
        digest.update(b"%8d" % index + block[8:])
    return digest.hexdigest()


def await_release(name):
    """Shell text that waits until the test calls `release`."""
    return f"until [ -e {name}.go ]; do sleep 0.05; done"


def release(sandbox, name):
    sandbox.write_file(f"{name}.go", b"")


def exists(sandbox, path):
    return sandbox.exec(["test", "-e", path]).exit_code == 0


def sleeping(sandbox, seconds):
    """How many processes run `sleep SECONDS`."""
    return len(sandbox.exec(["pgrep", "-xf", f"sleep {seconds}"]).stdout.split())


def info_of(sandbox, process_id):
    return next(info for info in sandbox.processes() if info.id == process_id)


def exit_of(sandbox, process_id):
    """Waits for a command's end without attaching to it."""
    return eventually(lambda: info_of(sandbox, process_id).exit)


def read_until(process, text):
    seen = b""
    while text not in seen:
        seen += next(process).data
    return seen
