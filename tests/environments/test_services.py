"""Services: their names, their order, and the calls on them."""

import base64
import dataclasses
import json

import pytest

from harness import eventually
from harness.outcomes import refused
from sandgate import (
    AsyncClient,
    InvalidArgumentError,
    NotReadyError,
    NotRunningError,
    PermissionDeniedError,
    QuotaExceededError,
    SandboxError,
    SandboxNotFoundError,
    SandboxSpec,
    Service,
    SpecMismatchError,
)


def get(sandbox, url):
    return sandbox.exec(f"wget -qO- {url}", merge_output=True).text.strip()


def containers(controller, label):
    return [each for each in controller.containers() if label in each["Labels"]]


@pytest.fixture(scope="module")
def group(create_shared, images, web):
    return create_shared(
        image=images.busybox,
        labels={"group": "shared"},
        aliases=["main"],
        # It fails unless both services are ready first.
        command="cd /tmp; wget -qO- a && wget -qO- b:81 && echo main >index.html && httpd -p 82",
        ready="wget -qO- localhost:82",
        services={
            "a": web(80, env={"KEY": "hunter2"}, aliases=["a.internal", "my_a"], mem_limit="64m"),
            "b": web(
                81, depends_on=["a"], entrypoint=["sh", "-c", 'wget -qO- a && exec "$@"', "-"]
            ),
        },
    )


def test_every_member_reaches_every_other_by_name_with_no_network(group, host):
    for member in (group, group.service("a"), group.service("b")):
        urls = ["a", "A.internal", "my_a", "b:81", "main:82", "sandbox:82"]
        assert [get(member, url) for url in urls] == ["80", "80", "80", "81", "main", "main"]
        # A pod has an interface, which a NetworkPolicy cuts off.
        if host.name != "kubernetes":
            assert member.exec("ip -o addr | awk '{print $2}' | sort -u").text == "lo\n"


def test_a_services_container_has_its_own_limit(group, engine):
    container = engine.api.inspect_container(group.service("a").container_id)
    assert container["HostConfig"]["Memory"] == 64 << 20


def test_a_service_has_its_own_files_variables_and_limits(group):
    a = group.service("a")
    a.write_file("/tmp/own", b"x")
    assert group.exec("ls /tmp/own").exit_code == 1
    assert (a.exec("echo $KEY").text, group.exec("echo $KEY").text) == ("hunter2\n", "\n")
    assert (a.state.parent_id, group.state.services["a"]) == (group.id, a.id)
    assert a.state.limits.memory_bytes == 64 << 20
    assert (a.state.profile, group.state.profile) == ("dev", "hardened")
    assert "NoNewPrivs:\t1" in a.exec("cat /proc/self/status").text
    with pytest.raises(InvalidArgumentError, match="no service 'c'; it has a, b"):
        group.service("c")


def test_a_services_variables_are_never_shown(group, controller, cli, web):
    shown = cli("inspect", group.id, f"{group.id}/a").stdout
    assert json.loads(shown)[0]["spec"]["services"]["a"]["env"] == {"KEY": ""}
    records = [
        json.loads(each["Labels"]["sandgate.record"]) for each in containers(controller, "group")
    ]
    stored = b"".join(
        base64.b64decode(record["asked"]) + str(record).encode() for record in records
    )
    assert b"KEY" in stored
    assert b"hunter2" not in shown + stored + controller.log_text().encode()
    assert "hunter2" not in repr(web(env={"KEY": "hunter2"}))


def test_lists_and_watches_show_only_the_sandbox(group, client):
    assert [each.id for each in client.list({"group": "shared"})] == [group.id]
    events = client.watch({"group": "shared"})
    assert [next(events).kind for _ in range(2)] == ["changed", "synced"]
    events.close()


def test_a_token_for_the_sandbox_does_not_reach_a_service(group, controller):
    client = controller.client(token=group.delegate(["exec", "inspect"], 60))
    with pytest.raises(PermissionDeniedError):
        client.get(group.id).service("a")
    a = group.service("a")
    assert controller.client(token=a.delegate(["exec"], 60)).get(a.id).exec("true").exit_code == 0


def test_what_a_service_follows_is_refused_for_it_alone(group):
    a = group.service("a")
    for call in (a.destroy, lambda: a.extend(60), lambda: a.update(allow_hosts=[])):
        with pytest.raises(SandboxError, match=f"service alone.*{group.id}"):
            call()


async def test_the_async_client_reaches_a_service(group, client):
    a = await (await AsyncClient.from_client(client).get(group.id)).service("a")
    assert (await a.logs()).text == "serving\n"


def test_a_service_can_die_and_be_restarted(create, images, web):
    box = create(image=images.busybox, services={"web": web()})
    service = box.service("web")
    service.exec("echo kept >/tmp/kept; killall -KILL httpd")
    assert service.attach("entrypoint").wait().exit_code == 137
    assert service.logs().exit_code == 137
    service.start()
    assert get(box, "web:8000") == "8000"

    for starter in (service, box):
        assert service.stop().stop_reason == "requested"
        assert "refused" in get(box, "web:8000")
        starter.start()
        assert get(box, "web:8000/kept") == "kept"

    box.stop()
    assert service.refresh().status == "stopped"
    with pytest.raises(NotRunningError, match=box.name):
        service.start()
    box.destroy()
    with pytest.raises(SandboxNotFoundError):
        service.refresh()


@pytest.mark.not_on("kubernetes", reason="a snapshot needs a registry")
def test_a_service_can_be_saved(group, client, images, web, unique):
    group.service("a").write_file("/tmp/kept", b"kept")
    saved = group.service("a").snapshot(unique)
    with client.managed(
        SandboxSpec(image=images.busybox, services={"w": web(image=saved.image)})
    ) as new:
        assert get(new, "w:8000/kept") == "kept"
    client.delete_snapshot(unique)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"command": "echo bye; exit 3", "ready_timeout_seconds": 3600}, "code 3.*bye"),
        ({"command": "true", "ready": None}, "code 0.*one_shot"),
        ({"command": "exit 4", "ready": None, "one_shot": True}, "code 4"),
        ({"ready": "echo later; false", "ready_timeout_seconds": 2}, "within 2 s.*later.*serving"),
    ],
)
def test_a_service_that_is_not_ready_fails_the_create_and_leaves_nothing(
    create, controller, images, web, unique, fields, expected
):
    services = {"good": web(), "bad": web(8001, **fields)}
    with pytest.raises(NotReadyError, match=f"(?s)service bad: .*{expected}"):
        create(image=images.busybox, labels={unique: ""}, services=services)
    assert containers(controller, unique) == []


def test_an_entrypoint_that_fails_is_not_run_again(create, images, web):
    fails_once = '[ -e /tmp/ran ] && exec "$@"; touch /tmp/ran; exit 9'
    with refused("NOT_READY", exit_code="9"):
        create(
            image=images.busybox, services={"web": web(entrypoint=["sh", "-c", fails_once, "-"])}
        )


def test_a_start_that_fails_leaves_the_sandbox_stopped_with_its_files(create, images, web):
    once = web(entrypoint=["sh", "-c", 'mkdir /tmp/once && exec "$@"', "-"])
    box = create(image=images.busybox, services={"web": once})
    box.stop()
    with pytest.raises(NotReadyError, match="File exists"):
        box.start()
    assert [box.refresh().status, box.service("web").state.status] == ["stopped", "stopped"]


def test_a_service_that_was_late_is_checked_again(create, images, web):
    service = web(ready="! ls /tmp/late", ready_timeout_seconds=2)
    box = create(image=images.busybox, services={"web": service})
    service = box.service("web")
    service.write_file("/tmp/late", b"")
    service.stop()
    with pytest.raises(NotReadyError, match="service web: it was not ready within 2 s"):
        box.start()
    service.exec("rm /tmp/late")
    assert box.start().status == "running"


def test_a_bad_service_is_refused_by_its_field(client, images):
    one = Service(image=images.busybox, command="true")
    for services, expected in [
        ({"a b": one}, "services: "),
        ({"a": dataclasses.replace(one, depends_on=["b"])}, 'services.a.depends_on: "b" is no'),
        ({"a": dataclasses.replace(one, depends_on=["a"])}, "a cycle"),
        ({"a": dataclasses.replace(one, aliases=["x\n1.2.3.4 y"])}, "services.a.aliases"),
        ({"a": dataclasses.replace(one, mem_limit="5")}, "services.a.mem_limit"),
        ({"a": dataclasses.replace(one, ready="true", one_shot=True)}, "services.a.ready"),
        ({"a": dataclasses.replace(one, command=None)}, "services.a.command: is required"),
        ({f"s{n}": one for n in range(17)}, "the maximum is 16"),
    ]:
        with pytest.raises(InvalidArgumentError, match=expected):
            client.create(SandboxSpec(image=images.busybox, services=services))


def test_get_or_create_compares_the_services(make_image, host, client, images, web, unique):
    tag = make_image()

    def get_or_create(value):
        services = {"web": web(image=tag, env={"A": value})}
        return client.get_or_create(
            SandboxSpec(image=images.busybox, name=unique, services=services)
        )

    box = get_or_create("1")
    try:
        box.service("web").stop()
        assert get_or_create("1").id == box.id
        assert get(box, "web:8000") == "8000"
        with pytest.raises(SpecMismatchError) as other:
            get_or_create("2")
        assert other.value.fields == ("services",)
        # Only a node knows what a tag names.
        if host.name != "kubernetes":
            make_image(tag=tag)
            with pytest.raises(SpecMismatchError) as moved:
                get_or_create("1")
            assert moved.value.fields == ("services.web.image",)
    finally:
        box.destroy()


def test_each_service_obeys_the_policy_and_counts_against_the_quota(start_controller, images, web):
    policy = f'[identities.ci]\nmax_sandboxes = 2\nimages = ["{images.busybox}"]\nmax_memory = '
    controller = start_controller(policy=f'{policy}"128m"')
    client = controller.client(controller.issue("ci"))

    def create(**services):
        spec = SandboxSpec(image=images.busybox, mem_limit="32m", services=services)
        return client.create(spec, idempotency_key="key")

    for field, value in [("image", images.debian), ("mem_limit", "1g"), ("cap_add", ["NET_RAW"])]:
        with pytest.raises(PermissionDeniedError, match=f"services.a.{field}: ci may not"):
            create(a=web(**{field: value}))
    with pytest.raises(QuotaExceededError, match=r"has 0 .*services included.*max_sandboxes = 4"):
        create(a=web(), b=web(), c=web())
    assert controller.containers() == []

    box = create(a=web())
    assert create(a=web()).id == box.id
    assert box.service("a").state.limits.memory_bytes == 128 << 20
    with pytest.raises(QuotaExceededError):
        client.create(SandboxSpec(image=images.busybox))

    def is_refused():
        try:
            box.start()
        except PermissionDeniedError as error:
            return "services.a.mem_limit" in str(error)

    assert not is_refused()
    controller.write_policy(f'{policy}"64m"')
    eventually(is_refused)


def test_the_command_line_makes_and_reaches_a_service(cli, images, unique):
    flags = ["--service", f"web={images.busybox}", "--service-opt", "web:env=A=hello"]
    flags += ["--service-opt", "web:command=echo $A | tee /tmp/a; exec httpd -f -h /tmp"]
    flags += ["--service-opt", "web:ready=wget -qO- web/a"]
    created = cli("create", "--name", unique, *flags, images.busybox)
    try:
        assert created.returncode == 0, created.stderr
        assert cli("exec", unique, "wget", "-qO-", "web/a").stdout == b"hello\n"
        assert cli("exec", f"{unique}/web", "cat", "/tmp/a").stdout == b"hello\n"
        assert cli("logs", f"{unique}/web").stdout == b"hello\n"
    finally:
        cli("rm", unique)


@pytest.mark.parametrize("through", ["python", "cli"])
def test_a_sandboxs_processes_can_end_while_its_services_go_on(through, create, cli, images, web):
    box = create(image=images.busybox, command="sleep 601", services={"web": web()})
    # This one has left its command, and ignores TERM.
    box.exec("trap '' TERM; setsid sleep 602 >/dev/null 2>&1 &")
    running = box.spawn("sleep 603")
    eventually(lambda: len(box.exec("pidof sleep").text.split()) == 3)
    if through == "python":
        box.end_processes()
    else:
        assert cli("stop", "--processes", box.id).returncode == 0
    assert box.exec("pidof sleep").text == ""
    assert running.wait().cancelled
    assert box.exec("wget -qO- web:8000").exit_code == 0
