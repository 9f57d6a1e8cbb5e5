"""The checked calls on files. Each takes a `calls.Caller`, which has files of its own."""

import base64
import contextlib
import hashlib
import tempfile
from pathlib import Path

from sandgate import SandboxError
from soak.checks import is_refused


def _file(caller):
    path = f"{caller.chance.choice(('/workspace', '/tmp'))}/{caller.number}.txt"
    return path, caller.may_hold(path)


def _content(caller):
    return f"mark {caller.mark}\n{hashlib.sha256(caller.mark.encode()).hexdigest()}\n".encode()


@contextlib.contextmanager
def _writing(caller):
    """Gives a path and its new content. After an error, the file may hold the old or the new."""
    path, possible = _file(caller)
    possible.add(content := _content(caller))
    yield path, content
    possible.intersection_update({content})


def _check_reading(caller, read, expect=lambda content: content):
    path, possible = _file(caller)
    try:
        found = read(path)
    except SandboxError as error:
        if error.code != "FILE_NOT_FOUND":
            raise
        found = None
    assert found in {content and expect(content) for content in possible}, (path, found, possible)


def _unless_error(results):
    [result] = results
    if isinstance(result, SandboxError):
        raise result
    return result


def write(caller):
    with _writing(caller) as (path, content):
        caller.sandbox.write_file(path, content)


def streamed_write(caller):
    with _writing(caller) as (path, content):
        _unless_error(caller.sandbox.put_files({path: content}))


def json_write(caller):
    with _writing(caller) as (path, content):
        data = base64.b64encode(content).decode()
        caller.json.call("Files/WriteFile", sandboxId=caller.sandbox.id, path=path, data=data)


def read(caller):
    _check_reading(caller, caller.sandbox.read_file)


def streamed_read(caller):
    _check_reading(caller, lambda path: _unless_error(caller.sandbox.get_files([path])))


def json_read(caller, token=None):
    def read_in_json(path):
        reply = caller.json.call("Files/ReadFile", token, sandboxId=caller.sandbox.id, path=path)
        return base64.b64decode(reply["data"])

    _check_reading(caller, read_in_json)


def read_range(caller):
    offset, length = caller.chance.randrange(40), caller.chance.randrange(1, 80)
    _check_reading(
        caller,
        lambda path: caller.sandbox.read_file(path, offset=offset, length=length),
        lambda content: content[offset : offset + length],
    )


def stat(caller):
    _check_reading(caller, lambda path: caller.sandbox.stat(path).size, len)


def grep(caller):
    _check_reading(
        caller,
        lambda path: caller.sandbox.grep("mark ", path).matches[0].text,
        lambda content: content.decode().split("\n")[0],
    )


def edit(caller):
    path, possible = _file(caller)
    if len(possible) > 1 or None in possible:
        # An edit needs a known text, which differs from the new one.
        possible.add(content := _content(caller).replace(b"\n", b"!\n"))
        caller.sandbox.write_file(path, content)
        possible.intersection_update({content})
    (old,), new = possible, _content(caller)
    possible.add(new)
    assert caller.sandbox.edit_file(path, old.decode(), new.decode()) == 1
    possible.remove(old)


def move(caller):
    """A move or a removal that ran twice would not find its path."""
    sandbox, source, target = caller.sandbox, f"/tmp/from-{caller.mark}", f"/tmp/to-{caller.mark}"
    sandbox.make_dir(f"{source}/inner")
    sandbox.move(source, target)
    assert [entry.kind for entry in sandbox.list_dir(target)] == ["directory"]
    sandbox.remove(target, recursive=True)
    assert is_refused("FILE_NOT_FOUND", lambda: sandbox.stat(target))


def archive(caller):
    remote, content = f"/tmp/tree-{caller.number}", _content(caller)
    with tempfile.TemporaryDirectory() as directory:
        sent, returned = Path(directory, "sent"), Path(directory, "returned")
        (sent / "inner").mkdir(parents=True)
        (sent / "inner/file").write_bytes(content)
        (sent / "link").symlink_to("inner/file")
        caller.sandbox.upload_dir(sent, remote)
        caller.sandbox.download_dir(remote, returned)
        assert (returned / "link").is_symlink() and (returned / "link").read_bytes() == content


def with_token(caller):
    sandbox = caller.sandbox
    token = sandbox.delegate("files.read", ttl=600)
    json_read(caller, token)
    assert is_refused(
        "CAPABILITY_MISSING",
        lambda: caller.json.call("Files/WriteFile", token, sandboxId=sandbox.id, path="denied"),
    )
