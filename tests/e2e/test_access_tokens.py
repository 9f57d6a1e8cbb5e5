"""An orchestrator keeps its rights, and its agent holds a token for one sandbox."""

import pytest
from raw_calls import audit_lines, caller_of, capability_name, capability_numbers, error_of, reload

from harness import eventually
from harness.outcomes import refused
from sandgate import SandboxError, SandboxSpec

POLICY = "[identities.orchestrator]\n"


@pytest.fixture(scope="module")
def gate(start_module_controller):
    return start_module_controller(policy=POLICY)


@pytest.fixture(scope="module")
def orchestrator(gate):
    return caller_of(gate, "orchestrator")


@pytest.fixture(scope="module")
def agent(gate):
    """Granted nothing."""
    return caller_of(gate, "agent")


@pytest.fixture(scope="module")
def box(orchestrator, images):
    return orchestrator.create(images.busybox, name="box").id


def test_an_agent_works_through_the_sdk_with_a_token_alone(gate, images):
    orchestrator, spec = gate.client(gate.issue("orchestrator")), SandboxSpec(image=images.busybox)
    with orchestrator.managed(spec) as sandbox:
        token = sandbox.delegate(["exec", "files.read", "files.write"], ttl=600)
        held = gate.client(gate.issue("agent"), token=token).get(sandbox.id)
        held.write_file("note", b"hi")
        assert held.exec("cat note").stdout == b"hi"
        with pytest.raises(SandboxError) as raised:
            held.destroy()
        assert raised.value.code == "CAPABILITY_MISSING"


def test_who_am_i_gives_the_tokens_rights_and_not_the_carriers(gate, orchestrator, box):
    me = caller_of(gate).holding(orchestrator.delegate(box, ["exec"])).call("WhoAmI")
    assert (me.identity, me.administrator, me.token.issuer) == ("admin", False, "orchestrator")
    assert [capability_name(each) for each in me.capabilities] == ["exec"]
    assert me.token.sandbox.id == me.token.sandbox_id == box


def test_a_holder_narrows_a_token_and_never_widens_it(orchestrator, agent, box):
    holder = agent.holding(orchestrator.delegate(box, ["exec", "files.read"], seconds=600))
    child = agent.holding(holder.delegate(box, ["files.read"], seconds=6000))
    assert child.call("WhoAmI").token.expires_at == holder.call("WhoAmI").token.expires_at
    assert child.call("Stat", sandbox_id=box, path="/").info.path == "/"
    assert child.refusal("Exec", sandbox_id=box, command="true").code == "CAPABILITY_MISSING"
    assert error_of(lambda: child.delegate(box, ["exec"])).code == "CAPABILITY_MISSING"


def test_a_token_finds_no_name_but_its_sandboxs(orchestrator, agent, box):
    holder = agent.holding(orchestrator.delegate(box, ["inspect"]))
    assert holder.call("GetSandbox", name="box").sandbox.id == box
    assert holder.refusal("GetSandbox", name="another").code == "CAPABILITY_MISSING"


def test_a_token_does_not_pass_to_the_next_sandbox_of_that_name(orchestrator, agent, images):
    first = orchestrator.create(images.busybox, name="reused").id
    holder = agent.holding(orchestrator.delegate(first, ["exec", "destroy"]))
    holder.call("Destroy", sandbox_id=first)
    second = orchestrator.create(images.busybox, name="reused").id
    assert holder.refusal("Exec", sandbox_id=first, command="true").code == "SANDBOX_NOT_FOUND"
    assert holder.refusal("Exec", sandbox_id=second, command="true").code == "CAPABILITY_MISSING"
    assert not holder.call("WhoAmI").token.HasField("sandbox")


def test_a_token_follows_what_its_issuer_may_do_now(gate, orchestrator, agent, box):
    holder = agent.holding(orchestrator.delegate(box, ["exec", "files.read"]))
    reload(gate, f'{POLICY}capabilities = ["files.read", "delegate"]')
    assert holder.refusal("Exec", sandbox_id=box, command="true").code == "CAPABILITY_MISSING"
    assert error_of(lambda: orchestrator.delegate(box, ["exec"])).code == "CAPABILITY_MISSING"
    holder.call("Stat", sandbox_id=box, path="/")

    reload(gate, f'{POLICY}capabilities = ["files.read"]')
    assert holder.refusal("Stat", sandbox_id=box, path="/").metadata["capability"] == "delegate"
    assert holder.refusal("WhoAmI").metadata["capability"] == "delegate"
    reload(gate, POLICY)
    assert holder.run(box, "echo back") == "back\n"


def test_a_stream_ends_when_its_token_does(orchestrator, agent, box):
    holder = agent.holding(orchestrator.delegate(box, ["exec"], seconds=3))
    error = error_of(lambda: list(holder.sleep(box)))
    assert error.code == "INVALID_TOKEN" and "expired" in error.message
    assert holder.refusal("WhoAmI").code == "INVALID_TOKEN"


def test_a_bad_token_is_not_replaced_by_the_certificates_rights(controller, orchestrator, box):
    assert orchestrator.holding("nonsense").refusal("WhoAmI").code == "INVALID_TOKEN"
    elsewhere = caller_of(controller).holding(orchestrator.delegate(box, ["exec"]))
    assert "another installation's" in elsewhere.refusal("WhoAmI").message


def test_a_token_of_any_length_is_refused_as_a_token(gate, orchestrator, cli):
    assert orchestrator.holding("x" * 20_000).refusal("WhoAmI").code == "INVALID_TOKEN"
    with refused("INVALID_TOKEN"):
        gate.client(token="x" * 100_000).who_am_i()
    assert b"INVALID_TOKEN" in cli("whoami", "--json", env={"SANDGATE_TOKEN": "x" * 100_000}).stderr


@pytest.mark.parametrize(
    ("field", "capabilities", "ttl"),
    [
        ("capabilities", [], {"seconds": 1}),
        ("capabilities", capability_numbers(["create"]), {"seconds": 1}),
        ("capabilities", capability_numbers(["authenticated"]), {"seconds": 1}),
        ("capabilities", [99], {"seconds": 1}),
        ("ttl", capability_numbers(["exec"]), None),
        ("ttl", capability_numbers(["exec"]), {"seconds": -1}),
        ("ttl", capability_numbers(["exec"]), {"seconds": 2**63 - 1}),
    ],
)
def test_a_bad_request_is_refused_by_its_field(orchestrator, box, field, capabilities, ttl):
    error = orchestrator.refusal("Delegate", sandbox_id=box, capabilities=capabilities, ttl=ttl)
    assert (error.code, error.metadata["field"]) == ("INVALID_ARGUMENT", field)


def test_the_audit_follows_a_token_without_holding_it(gate, orchestrator, agent, box):
    token = orchestrator.delegate(box, ["exec"])
    agent.holding(token).call("ListProcesses", sandbox_id=box)
    [use] = eventually(lambda: audit_lines(gate, verb="ListProcesses"))
    assert (use["identity"], use["token_issuer"], use["sandbox"]) == ("agent", "orchestrator", box)
    assert audit_lines(gate, verb="Delegate", object=use["token_id"])
    assert token.rsplit(".", 1)[1] not in gate.log_text()
