"""Each tool, through the official client, in one sandbox."""

import asyncio
import base64
import re
import struct
import zlib

import mcp
import pytest
import pytest_asyncio

from harness import eventually
from harness.mcp_host import connect

pytestmark = pytest.mark.asyncio(loop_scope="module")
KIB = 1024


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tools(controller, images):
    # The client must be opened and closed by one task, and a fixture's two halves are two tasks.
    opened, done = asyncio.Future(), asyncio.Event()

    async def hold():
        async with connect(controller.config, images.debian, "--name", "tools") as tools:
            opened.set_result(tools)
            await done.wait()

    task = asyncio.create_task(hold())
    await asyncio.wait([opened, task], return_when=asyncio.FIRST_COMPLETED)
    yield task.result() if task.done() else opened.result()
    done.set()
    await task


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def box(tools, client):
    """The same sandbox, reached without the server."""
    await tools.run("true")
    return client.find("tools")


def png(width, height, padding=0):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    comment = chunk(b"tEXt", b"Comment\0" + b"x" * padding)
    return b"\x89PNG\r\n\x1a\n" + header + comment + pixels + chunk(b"IEND", b"")


async def test_schemas_are_plain_and_read_only_tools_are_marked(tools):
    listed = (await tools.client.list_tools()).tools
    read_only = {tool.name for tool in listed if tool.annotations.read_only_hint}
    assert read_only == {"read_file", "list_directory", "glob", "grep"}
    for tool in listed:
        schema = tool.input_schema
        assert re.fullmatch(r"[a-z_]{1,64}", tool.name) and 50 < len(tool.description) <= 1024
        assert schema.keys() == {"type", "properties", "required", "additionalProperties"}
        assert set(schema["required"]) <= schema["properties"].keys()
        for argument in schema["properties"].values():
            assert argument["type"] in ("string", "integer", "number", "boolean", "array")
            assert argument["description"]
            assert argument.keys() - {"items"} == {"type", "description"}


async def test_a_command_runs_under_bash_and_gives_its_exit_code(tools):
    assert await tools.run("echo {1..3}; echo é >&2") == "1 2 3\né\n"
    assert await tools.run("cat") == "[Exit code 0]"
    assert await tools.error("run_command", command="printf no; exit 3") == "no\n[Exit code 3]"


async def test_a_timeout_gives_the_output_so_far_and_the_controllers_note(tools):
    await tools.run("true")
    seen = []

    async def note(progress, total, message):
        seen.append(progress)

    arguments = {"command": "echo begun; sleep 600", "timeout": 2.5}
    result = await tools.client.call_tool("run_command", arguments, progress_callback=note)
    text = result.content[0].text
    assert text.startswith("begun\n[The command timed out after 2.5 s")
    assert result.is_error and text.endswith("[Exit code 124]")
    assert seen


async def test_long_output_keeps_its_head_and_tail(tools):
    text = await tools.run("seq 200000")
    assert text.startswith("1\n2\n") and text.endswith("\n200000\n") and "bytes truncated" in text
    assert 31 * KIB < len(text) < 33 * KIB
    # Each bad byte becomes three.
    assert len((await tools.run(r"head -c 99999 /dev/zero | tr '\0' '\377'")).encode()) < 41 * KIB


async def test_a_background_command_is_fed_and_each_output_comes_once(tools):
    script = 'echo {r,R}eady; while read -r line; do echo "got $line"; done; exit 4'
    job, seen = await tools.start(script)
    seen += await tools.ok("follow_command", id=job, input="one\n", wait=0.001)
    seen += await tools.error("follow_command", id=job, input="two\n", close_input=True, wait=60)
    seen = re.sub(r"\[Still running.*?\]", "", seen)
    assert seen == "ready Ready\ngot one\ngot two\n[Exit code 4]"
    assert await tools.error("follow_command", id=job) == "[Exit code 4]"


async def test_a_background_command_can_be_stopped_or_given_a_timeout(tools):
    job, _ = await tools.start("sleep 601 & wait")
    stuck = await tools.error("follow_command", id=job, input="x" * (1 << 20), wait=0.3)
    assert "has not taken all the input" in stuck
    assert "was cancelled" in await tools.ok("follow_command", id=job, stop=True)
    assert await tools.error("run_command", command="pgrep -fx 'sleep 601'") == "[Exit code 1]"

    job, _ = await tools.start("sleep 600", timeout=4)
    assert "timed out" in await tools.error("follow_command", id=job, wait=60)


async def test_a_background_commands_output_is_capped(tools):
    job, _ = await tools.start("read -r; seq 200000")
    text = await tools.ok("follow_command", id=job, input="\n", wait=60)
    assert text.startswith("1\n2\n") and text.endswith("\n200000\n[Exit code 0]")
    assert "bytes truncated" in text and len(text) < 33 * KIB


async def test_python_keeps_its_variables_through_an_error_a_timeout_and_a_cancel(tools, box):
    assert "showed nothing" in await tools.ok("run_python", code="import time; x = 6")
    assert await tools.ok("run_python", code="print('é', end=''); x * 7") == "é\n42\n"
    assert "ZeroDivisionError" in await tools.error("run_python", code="x / 0")
    assert "timed out after 0.5 s" in await tools.error(
        "run_python", code="time.sleep(600)", timeout=0.5
    )
    call = asyncio.create_task(tools.ok("run_python", code="open('began', 'w'); time.sleep(600)"))
    await asyncio.to_thread(eventually, lambda: box.exec("test -e began").exit_code == 0)
    call.cancel()
    assert await tools.ok("run_python", code="x", timeout=30) == "6\n"

    text = await tools.ok("run_python", code="print('a' * 10**6); 'b' * 10**6 + 'end'")
    assert text.startswith("aaa") and text.endswith("end'\n") and len(text) < 41 * KIB


async def test_pythons_images_come_back_as_images(tools):
    jpeg = b"\xff\xd8\xff\xc0\x00\x0b\x08\x00\x02\x00\x03\x01\x01\x11\x00\xff\xd9"
    code = f"""
def picture(kind, data):
    return type("Picture", (), {{f"_repr_{{kind}}_": lambda self: data}})()

display(picture("png", {png(8001, 1)}))
display(picture("jpeg", {jpeg}))
for _ in range(9):
    display(picture("png", {png(3, 2)}))
"""
    text, *images = (await tools.call("run_python", code=code)).content
    assert "8000 pixels" in text.text and "first 8 of 10 images" in text.text
    assert [(image.mime_type, base64.b64decode(image.data)) for image in images] == [
        ("image/jpeg", jpeg),
        *[("image/png", png(3, 2))] * 7,
    ]


async def test_files_are_written_edited_read_and_found(tools):
    text = "a = 1\n\nb = 1  # 報告\n"
    assert await tools.ok("write_file", path="p/src/m.py", content=text) == (
        "Wrote 23 bytes to p/src/m.py."
    )
    edit = {"path": "p/src/m.py", "old_text": "= 1", "new_text": "= 2"}
    assert "replace all" in await tools.error("edit_file", **edit)
    assert "2 occurrences" in await tools.ok("edit_file", **edit, replace_all=True)
    assert await tools.ok("read_file", path="p/src/m.py") == "1\ta = 2\n2\t\n3\tb = 2  # 報告"
    assert await tools.ok("read_file", path="p/src/m.py", offset=1, limit=1) == (
        "2\t\n[This ends at line 2 of 3. Read on with offset 2.]"
    )

    await tools.run(
        "cd p; ln -s src link; touch .empty; mkdir skip; echo 'b = 2' | tee skip/x.py t"
    )
    assert await tools.ok("read_file", path="p/.empty") == "[The file is empty.]"
    assert await tools.ok("list_directory", path="p") == (
        ".empty (0 bytes)\nlink -> src\nskip/\nsrc/\nt (6 bytes)"
    )
    assert "p/" in (await tools.ok("list_directory", path=None)).splitlines()
    assert await tools.ok("glob", pattern="m.py") == "/workspace/p/src/m.py"
    assert await tools.ok("glob", pattern="m.py", path="p/skip") == "[No file matches.]"
    found = await tools.ok("grep", pattern="b = 2", path="p", glob="*.py", exclude_dirs=["skip"])
    assert found == "p/src/m.py:3:b = 2  # 報告"
    assert "literal" in await tools.ok("grep", pattern="b = [0-9]")


async def test_pages_of_a_long_file_join_up(tools, box):
    lines = [f"line {n} " + "é" * 40 for n in range(1000)]
    box.write_file("long.txt", "\n".join(lines).encode())
    read, offset = [], 0
    while offset is not None:
        page = await tools.ok("read_file", path="long.txt", offset=offset)
        assert len(page.encode()) < 33 * KIB
        read += re.findall(r"(?m)^(\d+)\t(.*)$", page)
        offset = int(more[1]) if (more := re.search(r"offset (\d+)", page)) else None
    assert read == [(str(n), line) for n, line in enumerate(lines, 1)]

    box.write_file("wide.txt", ("報" * 300_000 + "\nnext\n").encode())
    page = await tools.ok("read_file", path="wide.txt")
    assert "line is cut" in page and page.endswith("offset 1.]") and len(page.encode()) < 33 * KIB


async def test_long_listings_say_that_they_stop(tools):
    await tools.run(
        "mkdir many; cd many; for n in {1..400}; do echo hit >$(printf %0200d $n); done"
    )
    searches = {"list_directory": {}, "glob": {"pattern": "*"}, "grep": {"pattern": "hit"}}
    for tool, arguments in searches.items():
        *lines, note = (await tools.ok(tool, path="many", **arguments)).splitlines()
        assert f"stops after {len(lines)}." in note and len("\n".join(lines)) <= 32 * KIB


@pytest.mark.parametrize(("name", "padding"), [("a.PNG", 1 << 20), ("no-suffix", 0), ("a.jpg", 0)])
async def test_an_image_is_read_as_an_image_of_its_real_type(tools, box, name, padding):
    box.write_file(name, data := png(3, 2, padding))
    text, image = (await tools.call("read_file", path=name)).content
    assert text.text == f"{name}: 3 x 2 pixels"
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", data)


async def test_an_image_that_a_provider_would_refuse_is_an_error(tools, box):
    for data, words in [
        (png(1, 1, 3 << 20), "at most 3 MiB"),
        (png(8001, 1), "8000 pixels"),
        (b"<html>404</html>", "neither text nor"),
    ]:
        box.write_file("bad.png", data)
        assert words in await tools.error("read_file", path="bad.png")


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("run_command", {}, "missing field `command`"),
        ("run_command", {"cmd": "ls"}, "command (string, required)"),
        ("run_command", {"command": ["ls"]}, "command: invalid type"),
        ("run_command", {"command": "ls", "timeout": 0}, "timeout: give seconds, more than 0"),
        ("run_command", {"command": "ls", "timeout": 120_000}, "at most 86400"),
        ("run_command", {"command": "ls", "timeout": "5s"}, "timeout (number)"),
        ("run_command", {"command": "ls", "network": "host"}, "unknown field `network`"),
        ("run_command", {"command": "ls", "background": "y" * 99_999}, "background (boolean)"),
        ("run_command", {"command": "a\0b"}, "NUL"),
        ("follow_command", {"id": "nope"}, "an id that run_command returned"),
        ("read_file", {"path": "nope"}, "nope"),
        ("read_file", {"path": "/etc"}, "directory"),
        ("read_file", {"path": "/etc/passwd", "offset": -1}, "offset: invalid value"),
        ("read_file", {"path": "/etc/passwd", "offset": 999}, "999"),
        ("write_file", {"path": "", "content": ""}, "path"),
        ("edit_file", {"path": "/etc/passwd", "old_text": "?!", "new_text": ""}, "/etc/passwd"),
        ("grep", {"pattern": "x", "exclude_dirs": [1]}, "exclude_dirs[0]: invalid type"),
    ],
)
async def test_a_bad_argument_gives_an_error_that_names_it(tools, tool, arguments, words):
    text = await tools.error(tool, **arguments)
    assert words in text and len(text) < 41 * KIB


async def test_an_unknown_tool_is_refused_with_the_known_ones(tools):
    with pytest.raises(mcp.MCPError, match="run_command"):
        await tools.call("bash", command="ls")
