"""Walks the API's descriptor, so that a new RPC is tested here without being named.

Each test runs over gRPC and in JSON. Those of the capabilities run over both versions of HTTP.
"""

import functools
import itertools
import json

import pytest
from curl_calls import CurlCaller
from raw_calls import RPCS, Caller, audit_lines, capability_numbers, needs

from harness import eventually

GUARDED = [rpc for rpc in RPCS if needs(rpc) != "authenticated"]
CAPABILITIES = sorted({needs(rpc) for rpc in GUARDED})
ON_ONE_SANDBOX = [rpc for rpc in GUARDED if "sandbox_id" in RPCS[rpc].input_type.fields_by_name]
FOR_TOKENS = sorted({needs(rpc) for rpc in ON_ONE_SANDBOX})
over_every_protocol = pytest.mark.parametrize("called", ["grpc", "http1.1", "http2"], indirect=True)


def but(capability, among=CAPABILITIES):
    return [each for each in among if each != capability]


def aimed_at(rpc, sandbox_id):
    """A request that is valid as far as the controller looks before it finds the sandbox."""
    fields = {"sandbox_id": sandbox_id} if rpc in ON_ONE_SANDBOX else {}
    if rpc == "Delegate":
        fields |= {"capabilities": capability_numbers(["delegate"]), "ttl": {"seconds": 60}}
    return fields


@pytest.fixture(scope="module")
def gate(start_module_controller):
    grants = dict.fromkeys(["owner", "neighbour", "viewer", "leaked", "departed"], CAPABILITIES)
    grants |= {f"without-{each}": but(each) for each in CAPABILITIES}
    grants |= {f"only-{each}": [each] for each in CAPABILITIES}
    lines = [
        f"{json.dumps(name)}.capabilities = {json.dumps(capabilities)}"
        for name, capabilities in grants.items()
    ]
    return start_module_controller(
        policy="\n".join(["[identities]", "viewer.view_all = true", *lines])
    )


@pytest.fixture(scope="module")
def config_of(gate):
    return functools.cache(lambda identity: gate.issue(identity) if identity else gate.config)


@pytest.fixture(scope="module")
def over_grpc(gate, config_of):
    return functools.cache(lambda identity: Caller(gate.channel(config_of(identity))))


@pytest.fixture(params=["grpc", "http1.1"])
def called(request, config_of, over_grpc):
    if request.param == "grpc":
        return over_grpc
    return lambda identity: CurlCaller(config_of(identity), f"--{request.param}")


@pytest.fixture(scope="module")
def target(over_grpc, images):
    """The sandbox that every refused call aims at. It must come through them unharmed."""
    owner = over_grpc("owner")
    sandbox = owner.create(images.busybox, name="target")
    yield sandbox.id
    assert owner.call("GetSandbox", sandbox_id=sandbox.id).sandbox.started_at == sandbox.started_at
    assert not owner.call("ListProcesses", sandbox_id=sandbox.id).processes


@pytest.fixture(scope="module")
def other_token(over_grpc, images):
    owner = over_grpc("owner")
    return owner.delegate(owner.create(images.busybox).id, FOR_TOKENS)


@pytest.fixture(scope="module")
def revoked_token(over_grpc, target):
    owner = over_grpc("owner")
    parent = owner.delegate(target, FOR_TOKENS)
    token = owner.holding(parent).delegate(target, FOR_TOKENS)
    owner.call("RevokeToken", token=parent)
    return token


@pytest.fixture(scope="module")
def revoked_identities(over_grpc):
    """Both may do all by the policy. Their gRPC connections were open when they were revoked."""
    key_id = over_grpc("leaked").call("WhoAmI").key_id
    over_grpc("departed").call("WhoAmI")
    over_grpc(None).call("RevokeCertificates", identity="departed")
    over_grpc(None).call("RevokeCertificates", identity="leaked", key_id=key_id)
    return ["leaked", "departed"]


def test_only_who_am_i_needs_no_capability(called):
    assert RPCS.keys() - GUARDED == {"WhoAmI"}
    me = called("stranger").call("WhoAmI")
    assert (me.identity, me.administrator, me.capabilities) == ("stranger", False, [])


@over_every_protocol
@pytest.mark.parametrize("rpc", GUARDED)
def test_refused_without_its_capability(rpc, gate, called, target):
    identity = f"without-{needs(rpc)}"
    error = called(identity).refusal(rpc, **aimed_at(rpc, target))
    assert (error.code, error.metadata["capability"]) == ("CAPABILITY_MISSING", needs(rpc))

    [line] = eventually(lambda: audit_lines(gate, request_id=error.request_id))
    assert (line["identity"], line["verb"], line["allowed"]) == (identity, rpc, False)
    assert line.get("sandbox") == (target if rpc in ON_ONE_SANDBOX else None)


@over_every_protocol
@pytest.mark.parametrize("rpc", GUARDED)
def test_its_capability_alone_lets_a_call_in(rpc, gate, called):
    identity = f"only-{needs(rpc)}"
    responses = called(identity).stream(rpc, **aimed_at(rpc, "absent"))
    request_id = dict(responses.initial_metadata()).get("x-request-id")
    # gRPC puts the headers of a call that fails at once in its trailers.
    request_id = request_id or dict(responses.trailing_metadata())["x-request-id"]
    responses.cancel()

    [line] = eventually(lambda: audit_lines(gate, request_id=request_id))
    assert (line["identity"], line["verb"]) == (identity, rpc)
    assert line["allowed"] and line["outcome"] != "INTERNAL"


@pytest.mark.parametrize("rpc", GUARDED)
def test_refused_to_an_identity_that_the_policy_does_not_list(rpc, called, target):
    assert called("stranger").refusal(rpc, **aimed_at(rpc, target)).code == "CAPABILITY_MISSING"


@pytest.mark.parametrize("rpc", ON_ONE_SANDBOX)
def test_another_owners_sandbox_looks_absent(rpc, called, target):
    neighbour = called("neighbour")
    if rpc == "Destroy":
        neighbour.call(rpc, sandbox_id=target)
        assert called("owner").call("GetSandbox", sandbox_id=target).sandbox.id == target
        return
    theirs, absent = (neighbour.refusal(rpc, **aimed_at(rpc, each)) for each in (target, "absent"))
    assert theirs.code == "SANDBOX_NOT_FOUND"
    assert theirs.message.replace(target, "absent") == absent.message


def test_another_owners_sandbox_is_in_no_search(called, target):
    neighbour = called("neighbour")
    assert not neighbour.call("ListSandboxes").sandboxes
    assert neighbour.refusal("GetSandbox", name="target").code == "SANDBOX_NOT_FOUND"
    watch = neighbour.stream("WatchSandboxes")
    assert next(watch).synced
    watch.cancel()
    assert target in [each.id for each in called(None).call("ListSandboxes").sandboxes]


@pytest.mark.parametrize("rpc", GUARDED)
@pytest.mark.parametrize("carrier", ["stranger", "owner", None], ids=lambda name: name or "admin")
def test_refused_with_another_sandboxs_token(rpc, carrier, called, target, other_token):
    holder = called(carrier).holding(other_token)
    fields = aimed_at(rpc, target)
    if rpc == "RevokeToken":
        fields["token"] = called("owner").delegate(target, ["exec"])
    assert holder.refusal(rpc, **fields).code == "CAPABILITY_MISSING"


def test_every_rpc_is_refused_with_a_revoked_token(called, target, revoked_token):
    for rpc in RPCS:
        error = called(None).holding(revoked_token).refusal(rpc, **aimed_at(rpc, target))
        assert (error.code, error.metadata["cause"]) == ("INVALID_TOKEN", "revoked"), rpc


def test_every_rpc_is_refused_to_a_revoked_certificate(called, target, revoked_identities):
    for identity, rpc in itertools.product(revoked_identities, RPCS):
        error = called(identity).refusal(rpc, **aimed_at(rpc, target))
        # The controller closes such a connection after a few seconds, and a call may meet that.
        if error.code == "UNAVAILABLE":
            error = called(identity).refusal(rpc, **aimed_at(rpc, target))
        assert (error.code, error.metadata["cause"]) == ("UNAUTHENTICATED", "revoked"), rpc


@pytest.mark.parametrize("rpc", ON_ONE_SANDBOX)
def test_a_view_of_all_sandboxes_allows_only_looking(rpc, over_grpc, target):
    viewer = over_grpc("viewer")
    if needs(rpc) == "inspect":
        assert next(viewer.stream(rpc, sandbox_id=target))
    else:
        expected = "POLICY_DENIED" if rpc == "Destroy" else "SANDBOX_NOT_FOUND"
        assert viewer.refusal(rpc, **aimed_at(rpc, target)).code == expected


@pytest.mark.parametrize("rpc", ON_ONE_SANDBOX)
def test_refused_with_a_token_that_lacks_its_capability(rpc, called, target):
    owner = called("owner")
    holder = owner.holding(owner.delegate(target, but(needs(rpc), FOR_TOKENS)))
    error = holder.refusal(rpc, **aimed_at(rpc, target))
    assert (error.code, error.metadata["capability"]) == ("CAPABILITY_MISSING", needs(rpc))
