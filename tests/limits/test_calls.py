"""The limits of messages, tokens and the policy."""

import pytest
from curl_calls import JSON, CurlCaller
from raw_calls import caller_of, error_of, request

from harness.controller import StartError
from harness.outcomes import output, refused
from limits.edges import MIB, padded
from sandgate import SandboxSpec

TTL_SECONDS = 365 * 24 * 3600
# With these fields the controller adds none to a Run.
COMPLETE = {"process_id": "edge", "max_output_bytes": 100}


def request_of(size, rpc, field, start, **fields):
    """A request of exactly `size` bytes, whose `field` is `start` and then spaces."""
    excess = request(rpc, **fields, **{field: start.ljust(size)}).ByteSize() - size
    message = request(rpc, **fields, **{field: start.ljust(size - excess)})
    assert message.ByteSize() == size
    return message


@pytest.mark.parametrize(
    ("rpc", "field", "start", "fields"),
    [
        ("WriteFile", "data", b"ran", {"path": "out"}),
        ("Run", "command", "printf ran >out", {}),
        ("Run", "stdin", b"ran", {"command": "cat >out"}),
    ],
    ids=["file", "command", "stdin"],
)
def test_a_request_for_the_guest(raw, sandbox, rpc, field, start, fields):
    def send(size):
        message = request_of(size, rpc, field, start, sandbox_id=sandbox.id, **fields)
        return list(raw.open(rpc, [message]))

    send(16 * MIB)
    assert sandbox.read_file("out", length=3) == b"ran"
    assert error_of(lambda: send(16 * MIB + 1)).code == "LIMIT_EXCEEDED"


def test_a_request_for_the_controller(raw):
    def reason(size):
        message = request_of(size, "GetSandbox", "sandbox_id", "")
        return error_of(lambda: list(raw.open("GetSandbox", [message]))).code

    assert [reason(MIB), reason(MIB + 1)] == ["INVALID_ARGUMENT", "LIMIT_EXCEEDED"]


@pytest.mark.parametrize(("rpc", "limit"), [("GetSandbox", 2 * MIB), ("ListProcesses", 32 * MIB)])
def test_a_request_in_json(controller, box, rpc, limit):
    curl, body = (
        CurlCaller(controller.config, "--http1.1"),
        b'{"sandboxId": "%s"}' % box.id.encode(),
    )
    assert len(list(curl.post(rpc, body.ljust(limit), "-H", JSON))) == 1
    assert curl.post(rpc, body.ljust(limit + 1), "-H", JSON).error().code == "LIMIT_EXCEEDED"


def test_the_items_of_a_message(raw, box):
    start = ["sh", "-c", "echo $#", "sh"]
    fields = {"sandbox_id": box.id, **COMPLETE}
    arguments = ["x"] * (131_072 - len(fields) - len(start))
    ran = raw.call("Run", **fields, argv=[*start, *arguments])
    assert int(ran.stdout) == len(arguments)
    error = raw.refusal("Run", **fields, argv=[*start, *arguments, "x"])
    assert error.code == "LIMIT_EXCEEDED"


def test_a_token_with_everything_at_its_limit(start_controller, images):
    # A token's JSON escapes each quote.
    identity = '"' * 255
    controller = start_controller(policy=f"[identities.'{identity}']\nadministrator = true")
    config = controller.issue(identity)
    box = controller.client(config).create(SandboxSpec(image=images.busybox, profile="dev"))
    capabilities = ["exec", "files.read", "files.write", "inspect", "control", "delegate"]
    users = [str(number).ljust(65, "u") for number in range(17)]

    holder = box
    for _ in range(1 + 32):
        token = holder.delegate(capabilities, TTL_SECONDS, users=users[:16])
        holder = controller.client(config, token=token).get(box.id)
    assert output(holder, "echo ran") == "ran\n"

    with refused("LIMIT_EXCEEDED"):
        holder.delegate(capabilities, 1)
    with refused("INVALID_ARGUMENT", field="ttl"):
        box.delegate(capabilities, TTL_SECONDS + 1)
    with refused("INVALID_ARGUMENT", field="users"):
        box.delegate(capabilities, 1, users=users)
    with pytest.raises(AssertionError, match="255 bytes"):
        controller.issue(identity + "x")


def test_the_size_of_a_token(raw, box):
    # No token that the controller gives is this long, so only the refusal's cause differs.
    token = raw.delegate(box.id, ["exec"])
    errors = [raw.holding(token.ljust(size, "A")).refusal("WhoAmI") for size in (4096, 4097)]
    assert [error.code for error in errors] == ["INVALID_TOKEN"] * 2
    assert ["longer than 4096" in str(error) for error in errors] == [False, True]


@pytest.mark.timeout(900)
def test_revocations(start_controller, images):
    owner = caller_of(start_controller())
    box = owner.create(images.busybox).id

    def holder():
        return owner.holding(owner.delegate(box, ["exec", "delegate"], 3600))

    def revoke_tokens(caller, count):
        for _ in range(count):
            caller.call("RevokeToken", token=caller.delegate(box, ["exec"]))

    def is_full(caller, words):
        error = error_of(lambda: revoke_tokens(caller, 1))
        return error.code == "QUOTA_EXCEEDED" and words in str(error)

    for each in [holder() for _ in range(10)]:
        revoke_tokens(each, 100)
        assert is_full(each, "100 revocations by this token")
    assert is_full(holder(), "1000 revocations by the holders")
    revoke_tokens(owner, 500)
    assert is_full(owner, "1500 revocations of tokens")
    *keys, last = [{"identity": "former", "key_id": f"{number:032x}"} for number in range(501)]
    for key in keys:
        owner.call("RevokeCertificates", **key)
    assert owner.refusal("RevokeCertificates", **last).code == "QUOTA_EXCEEDED"


def test_the_policy_file(start_controller):
    assert (
        start_controller(policy=padded("version = 1\n", MIB)).client().who_am_i().identity
        == "admin"
    )
    with pytest.raises(StartError, match=str(MIB)):
        start_controller(policy=padded("version = 1\n", MIB + 1))
