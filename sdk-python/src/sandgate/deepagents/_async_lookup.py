"""Finds a thread's sandbox by its name, whichever spec it was made from."""

from sandgate import AsyncClient, AsyncSandbox, ReuseError, SandboxSpec  # isort: skip


async def usable_sandbox(client: AsyncClient, spec: SandboxSpec) -> AsyncSandbox:
    """Gives the sandbox of the spec's name, so that it takes the next command or file call."""
    sandbox = await client.find(spec.name or "")
    # That call itself resumes an idle sandbox, and the controller then tells the model so.
    if sandbox and (sandbox.state.status == "running" or sandbox.state.stop_reason == "idle"):
        return sandbox
    try:
        return await client.get_or_create(spec)
    except ReuseError as error:
        # A sandbox of an earlier spec holds its user's files, and so is kept as it is.
        earlier: AsyncSandbox | None = error.sandbox
        if earlier is None:
            raise
    if earlier.state.status in ("created", "stopped"):
        await earlier.start()
    return earlier
