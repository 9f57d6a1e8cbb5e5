"""What the tests of cells share."""

import os
from pathlib import Path


def python_spec():
    """Spec fields under which `python3` is the one in SANDGATE_TEST_PYTHON, if that is set."""
    if not (prefix := os.environ.get("SANDGATE_TEST_PYTHON")):
        return {}
    volumes = {str(Path(prefix).resolve()): {"bind": "/opt/python", "mode": "ro"}}
    return {"volumes": volumes, "env": {"PATH": "/opt/python/bin:/usr/bin:/bin"}}


class Context:
    """Runs cells in one context of a sandbox."""

    def __init__(self, sandbox, name):
        self.sandbox, self.name = sandbox, name

    def __call__(self, code, **options):
        return self.sandbox.run_code(code, self.name, **options)

    def value(self, code, **options):
        result = self(code, **options)
        assert (result.error, result.exit_code) == (None, 0), result.error
        return result.value

    def spawn(self, code, **options):
        from sandgate import Cell

        return self.sandbox.spawn(Cell(code, self.name), **options)

    def annotated(self, code, timeout=60, **options):
        from sandgate import Cell

        return self.sandbox.exec_annotated(Cell(code, self.name), timeout=timeout, **options).text
