# Generated from deepagents/_async_lookup.py by scripts/generate_blocking.py. Do not edit.
"""Finds a thread's sandbox by its name, whichever spec it was made from."""

from sandgate import Client, Sandbox, ReuseError, SandboxSpec  # isort: skip


def usable_sandbox(client: Client, spec: SandboxSpec) -> Sandbox:
    """Gives the sandbox of the spec's name, so that it takes the next command or file call."""
    sandbox = client.find(spec.name or "")
    # That call itself resumes an idle sandbox, and the controller then tells the model so.
    if sandbox and (sandbox.state.status == "running" or sandbox.state.stop_reason == "idle"):
        return sandbox
    try:
        return client.get_or_create(spec)
    except ReuseError as error:
        # A sandbox of an earlier spec holds its user's files, and so is kept as it is.
        earlier: Sandbox | None = error.sandbox
        if earlier is None:
            raise
    if earlier.state.status in ("created", "stopped"):
        earlier.start()
    return earlier
