"""The checked calls that run something. Each takes a `calls.Caller`."""

import base64
import random
from datetime import UTC, datetime, timedelta

from harness import eventually
from sandgate import SandboxError
from soak.checks import is_refused, require_own_exit, run

# Made once, since making the data for each call would cost more than the call.
NOISE = random.Random(0).randbytes(1 << 20)
NUMBERS = "".join(f"{number}\n" for number in range(50_001)).encode()
CONTEXTS = ("even", "odd")


def command(caller):
    code = caller.chance.randrange(4)
    with caller.ledger.marking(caller.mark) as leave_mark:
        done = run(caller.sandbox, f"{leave_mark}; printf {caller.mark} >&2; exit {code}")
    assert (done.exit_code, done.stdout, done.stderr) == (code, b"", caller.mark.encode()), done


def unary_command(caller):
    with caller.ledger.marking(caller.mark) as leave_mark:
        done = caller.sandbox.exec_annotated(f"{leave_mark}; echo {caller.mark}", timeout=600)
        if done.error:
            raise SandboxError(done.error.message, "FAILED_AFTER_OUTPUT")
        require_own_exit(done.exit.signal)
    assert (done.exit.exit_code, done.text) == (0, f"{caller.mark}\n"), done


def json_command(caller):
    code = caller.chance.randrange(4)
    with caller.ledger.marking(caller.mark) as leave_mark:
        script = f"{leave_mark}; printf {caller.mark}; exit {code}"
        done = caller.json.run(caller.sandbox.id, caller.mark, script)
        require_own_exit(done["exit"].get("signal"))
    output = base64.b64decode(done["stdout"]).decode()
    assert (done["exit"].get("code", 0), output) == (code, caller.mark), done


def pipe(caller):
    start = caller.chance.randrange(len(NOISE) // 2)
    data = NOISE[start : start + caller.chance.choice((0, 1, 5000, 70_000, 300_000))]
    done = run(caller.sandbox, ["cat"], stdin=data)
    assert (done.exit_code, done.stdout) == (0, data), len(done.stdout)


def long_output(caller):
    last = caller.chance.randrange(50_000)
    done = run(caller.sandbox, f"seq 0 {last}; sleep 0.05; seq 0 {last}")
    expected = NUMBERS[: NUMBERS.index(b"\n%d\n" % (last + 1)) + 1] * 2
    assert done.stdout == expected, (len(done.stdout), len(expected))


def cell(caller):
    """Swaps a variable of the caller's, so a cell that is lost or runs twice shows in the next."""
    name, mark = f"mark_{caller.number}", caller.mark
    possible = caller.may_hold(name)
    before = possible.copy()
    possible.add(mark)
    code = f"print(globals().get({name!r}, '')); {name} = {mark!r}; {name}"
    done = caller.sandbox.run_code(code, CONTEXTS[caller.number % 2])
    require_own_exit(done.signal)
    if done.error and done.error.name in ("StateLost", "NotRun"):
        raise SandboxError(done.error.message, "INTERPRETER_ENDED")
    assert (done.error, done.value) == (None, repr(mark)), done
    found = done.stdout.strip() or None
    # Variables end with their sandbox's run.
    assert found in before or (found is None and caller.has_faults), (found, before)
    possible.intersection_update({mark})


def as_user(caller):
    sandbox, user, path = caller.sandbox, 1000 + caller.number, f"/tmp/private-{caller.number}"
    sandbox.write_file(path, caller.mark, mode=0o600, user=user)
    done = run(sandbox, f"id -u; cat {path}", user=user)
    assert done.text == f"{user}\n{caller.mark}", done
    assert is_refused("FILE_PERMISSION_DENIED", lambda: sandbox.read_file(path, user=user + 1))


def history(caller):
    sandbox, since = caller.sandbox, datetime.now(UTC) - timedelta(seconds=1)
    with caller.ledger.marking(caller.mark) as leave_mark:
        done = caller.json.run(sandbox.id, caller.mark, f"{leave_mark}; exit 3")
        require_own_exit(done["exit"].get("signal"))

    def is_recorded():
        events = list(caller.client.history(sandbox.id, since=since))
        ours = [event for event in events if event.process_id == caller.mark]
        assert len(ours) <= 1, f"doubled: {ours}"
        if ours and ours[0].exit:
            assert ours[0].exit.exit_code == 3, ours
            return True
        # A fault can cost an event or its exit, and the history must then say so.
        has_gap = any(event.kind == "gap" for event in events)
        return caller.has_faults and (has_gap or (ours and ours[0].outcome_unknown))

    eventually(is_recorded, interval=0.2, message=f"the history has {caller.mark}, or a gap")
