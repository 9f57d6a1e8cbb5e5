"""Output: its pace, its cap, its capture, and its way through broken links."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from workloads import await_release, exists, exit_of, info_of, noise, noise_digest, release

from harness import eventually
from harness.outcomes import refused
from sandgate import Exit, Gap, SandboxSpec, Stdout
from sandgate.v1 import processes_pb2 as pb

MIB = 1 << 20


def digest_of(events, at_offsets=(), action=None):
    """Reads a command that succeeds, and calls `action` on passing each offset."""
    digest, offset, ahead = hashlib.sha256(), 0, list(at_offsets)
    for event in events:
        if isinstance(event, Exit):
            assert (event.exit_code, ahead) == (0, [])
            return digest.hexdigest()
        assert isinstance(event, Stdout) and event.offset == offset
        digest.update(event.data)
        offset += len(event.data)
        if ahead and offset >= ahead[0]:
            ahead.pop(0)
            action()


def stalled(sandbox, process_id):
    """Waits until a command's output has stopped growing, and gives its size."""

    def settled():
        before = info_of(sandbox, process_id).output_bytes
        time.sleep(0.3)
        return before == info_of(sandbox, process_id).output_bytes and before

    return eventually(settled)


def test_a_slow_reader_slows_the_writer_and_no_other_call(box):
    with box.spawn(noise(48)) as process:
        assert stalled(box, process.id) < 10 * MIB
        assert box.exec("echo free").text == "free\n"
        assert digest_of(process) == noise_digest(48)


def test_within_its_grace_a_command_waits_and_loses_nothing(box, raw, unique):
    grace = {"seconds": 120}
    events = raw.stream(
        "Exec", sandbox_id=box.id, process_id=unique, argv=noise(32), disconnect_grace=grace
    )
    next(events)
    events.cancel()
    assert stalled(box, unique) < 10 * MIB
    assert digest_of(box.attach(unique)) == noise_digest(32)


def test_a_detached_command_runs_on_and_names_what_it_dropped(box):
    process = box.spawn(["head", "-c", str(40 * MIB), "/dev/zero"], detach=True)
    assert exit_of(box, process.id).exit_code == 0
    result = box.attach(process.id).wait()
    assert result.gaps == (Gap(0, 40 * MIB - len(result.stdout), "dropped"),)
    assert 8 * MIB < len(result.stdout) < 12 * MIB


def test_attach_resumes_at_any_offset_and_two_readers_get_the_same(box, unique):
    with box.spawn(f"printf abcdef; {await_release(unique)}; printf gh >&2") as process:
        next(process)
        other = box.attach(process.id, offset=4)
        release(box, unique)
        assert process.wait().stderr == b"gh"
    result = other.wait()
    assert (result.stdout, result.stderr) == (b"ef", b"gh")
    assert box.attach(process.id, offset=7).wait().stderr == b"h"


def test_a_stream_arrives_whole_through_cut_links(box, through_proxy, link_proxy, unique):
    far = through_proxy(box)
    with far.spawn(noise(48, unique)) as process:

        def cut_with_all_windows_full():
            stalled(box, process.id)
            link_proxy.cut()

        digest = digest_of(process, [1, 14 * MIB, 28 * MIB], cut_with_all_windows_full)
    assert digest == noise_digest(48)
    assert box.read_file(unique) == b"x" * 48


@pytest.mark.parametrize("lost", ["requests", "answers"])
def test_a_command_whose_start_is_lost_runs_once(box, through_proxy, link_proxy, unique, lost):
    far = through_proxy(box)
    command = f"echo ran >>{unique}; echo done #{'x' * 5000}"
    link_proxy.lose(lost)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(far.exec, command)
        eventually(lambda: link_proxy.lost_bytes > len(command) or exists(box, unique))
        link_proxy.cut()
    assert (result.result().stdout, box.read_file(unique)) == (b"done\n", b"ran\n")


def test_a_restarted_sandbox_is_not_sent_a_command_that_may_have_run(
    client, through_proxy, link_proxy, images
):
    with client.managed(SandboxSpec(image=images.busybox)) as sandbox, ThreadPoolExecutor() as pool:
        far = through_proxy(sandbox)
        link_proxy.lose("answers")
        result = pool.submit(far.exec, "true")
        eventually(sandbox.processes)
        # The client may give up the silent connection, and must not get a new one too early.
        link_proxy.stall()
        sandbox.stop()
        sandbox.start()
        link_proxy.cut()
        link_proxy.resume()
        with refused("PROCESS_NOT_FOUND", "may have run"):
            result.result()
        assert sandbox.processes() == []


def test_input_arrives_whole_through_cut_links(box, through_proxy, link_proxy):
    far = through_proxy(box)
    chunks = [bytes([n]) * 300_000 for n in range(40)]
    events = far.stream("cat", stdin=chunks)
    digest = digest_of(events, [MIB, 4 * MIB, 8 * MIB], link_proxy.cut)
    assert digest == hashlib.sha256(b"".join(chunks)).hexdigest()


@pytest.mark.parametrize(
    "config", ["", "[sandboxes]\nshared_socket = false"], ids=["default", "bridge"]
)
def test_a_stream_arrives_whole_through_a_restarted_controller(start_controller, images, config):
    controller = start_controller(config)
    sandbox = controller.client().create(SandboxSpec(image=images.debian))

    def restart():
        controller.kill()
        controller.start()

    assert digest_of(sandbox.stream(noise(32, "count")), [12 * MIB], restart) == noise_digest(32)
    assert sandbox.read_file("count") == b"x" * 32


def test_a_cap_keeps_head_and_tail_and_splits_no_character(box):
    *events, ended = box.stream(["python3", "-c", "print(end='€' * 1000)"], max_output_bytes=20)
    assert events == [
        Stdout("€€€".encode(), 0),
        Gap(9, 2982, "output_cap"),
        Stdout("€€€".encode(), 2991),
    ]
    assert ended.truncated


def test_output_that_just_fits_its_cap_is_whole(box):
    result = box.exec("printf 12345; printf 67890 >&2", max_output_bytes=10)
    assert (result.stdout, result.stderr, result.truncated) == (b"12345", b"67890", False)


def capture(raw, box, command, **fields):
    """The output with its gaps, and the exit."""
    _, *events, last = raw.stream("Exec", sandbox_id=box.id, command=command, capture=fields)
    return [each.gap if each.HasField("gap") else each.stdout.data for each in events], last.exit


def test_a_small_capture_is_sent_and_leaves_no_file(box, raw, unique):
    output, ended = capture(raw, box, "echo a; echo b >&2", path=f"{unique}/f", max_inline_bytes=4)
    assert (output, ended.captured) == ([b"a\nb\n"], False)
    assert not exists(box, unique)


def test_a_large_capture_is_a_file_and_a_preview(box, raw, unique):
    output, ended = capture(raw, box, "seq 99; exit 3", path=f"{unique}/f", max_inline_bytes=50)
    gap = pb.Gap(offset=10, length=263, cause=pb.GAP_CAUSE_CAPTURED, lines=89)
    assert output == [b"1\n2\n3\n4\n5\n", gap, b"95\n96\n97\n98\n99\n"]
    assert (ended.code, ended.captured, ended.truncated) == (3, True, False)
    assert box.read_file(f"{unique}/f") == box.exec("seq 99").stdout


def test_past_its_limit_a_capture_drops_output_and_the_command_runs_on(box, raw, unique):
    _, ended = capture(raw, box, "seq 200000 && exit 3", path=unique, max_capture_bytes=6)
    assert (ended.code, ended.captured, ended.truncated) == (3, True, True)
    assert box.read_file(unique) == b"1\n2\n3\n"


def test_a_capture_with_no_place_for_its_file_is_capped(box, raw, unique):
    box.exec(["mkfifo", unique])
    for path in (unique, "/proc/absent/f"):
        (head, gap, tail), ended = capture(raw, box, "seq 99", path=path, max_inline_bytes=12)
        assert (head, gap.cause, tail) == (b"1\n2\n3\n", pb.GAP_CAUSE_OUTPUT_CAP, b"98\n99\n")
        assert (ended.captured, ended.truncated) == (False, True)
