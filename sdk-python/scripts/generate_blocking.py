"""Generates the blocking client from the async one: `python generate_blocking.py [--check]`.

It only removes `async` and `await`, and replaces the names that differ.
"""

import argparse
import re
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "src/sandgate"
HAND_WRITTEN = {"__init__.py", "concurrency.py", "transport.py"}

REPLACEMENTS = {
    r"\b(async|await) (?=[\w(])": "",
    r"\bsandgate\._async\b": "sandgate._blocking",
    r"\bAsync(Client|Sandbox|Process|Tools)\b": r"\1",
    r"\bAsyncGenerator\[(\w+), None\]": r"Generator[\1, None, None]",
    r"\bAsyncGenerator\b": "Generator",
    r"\bAwaitable\[(\w+)\]": r"\1",
    r"\bAwaitable, ": "",
    r"\bAbstractAsyncContextManager\b": "AbstractContextManager",
    r"\bStopAsyncIteration\b": "StopIteration",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\banext\(": "next(",
}


def blocking_version(source: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    origin = source.relative_to(PACKAGE).as_posix()
    return f"# Generated from {origin} by scripts/generate_blocking.py. Do not edit.\n{text}"


def generate() -> dict[Path, str]:
    sources = {
        source.with_name(source.name.replace("_async_", "_blocking_")): source
        for source in PACKAGE.glob("deepagents/_async_*.py")
    }
    for source in PACKAGE.glob("_async/*.py"):
        if source.name not in HAND_WRITTEN:
            sources[PACKAGE / "_blocking" / source.name] = source
    return {target: blocking_version(source) for target, source in sources.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is out of date")
    check = parser.parse_args().check

    wanted = generate()
    paths = {path for path in PACKAGE.glob("_blocking/*.py") if path.name not in HAND_WRITTEN}
    present = {path: path.read_text() for path in paths | wanted.keys() if path.exists()}
    stale = sorted(path for path in wanted | present if wanted.get(path) != present.get(path))
    if check and stale:
        names = ", ".join(path.name for path in stale)
        sys.exit(f"out of date: {names}. Run `python {sys.argv[0]}`.")
    for path in stale:
        if path in wanted:
            path.write_text(wanted[path])
        else:
            path.unlink()


if __name__ == "__main__":
    main()
