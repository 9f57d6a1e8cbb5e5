"""A sandbox and its services have one network, one proxy and one set of secrets."""

import pytest
from private_site import Site, curl, new_value, run

from harness import eventually
from sandgate import SandboxSpec, Service

# Takes the abstract socket that the argument names, and prints what a client sends it.
TAKE_SOCKET = """
import socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind("\\0" + sys.argv[1])
server.listen()
print(server.accept()[0].recv(99))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


def test_a_service_has_the_sandboxs_hosts_and_secrets(site, start_controller, images, web):
    first, second = new_value(), new_value()
    uses_secret = f'curl -sS -H "Authorization: Bearer $TOKEN" {site.url}/hello'
    spec = SandboxSpec(
        image=images.debian,
        secrets={"TOKEN": site.secret(first)},
        allow_hosts=["example.app"],
        services={
            "web": web(),
            "app": web(8001),
            "fetch": Service(image=images.debian, command=uses_secret, one_shot=True),
        },
    )
    box = site.controller(start_controller).client().create(spec)
    fetch = box.service("fetch")
    assert (fetch.logs().text, site.requests[-1].credential) == ("hello\n", first)
    for member in (box, fetch):
        assert run(member, "curl -sS web:8000 app:8001") == "8000\n8001\n"
        # `app` would hide the allowed host, so the proxy carries its requests.
        assert {"web", "app"} & set(run(member, "echo $no_proxy").split(",")) == {"web"}
        assert "403" in curl(member, site.url_of("other"), "")

    box.update(secrets={"TOKEN": site.secret(second)})
    assert (run(fetch, uses_secret), site.requests[-1].credential) == ("hello\n", second)
    box.update(secrets={"TOKEN": None})
    eventually(lambda: run(fetch, "echo $TOKEN") == "\n")
    assert curl(fetch, site.url, "").endswith("000")


def test_an_update_gives_a_running_service_its_first_proxy(site, start_controller, images):
    services = {"idle": Service(image=images.debian, command="sleep 999")}
    spec = SandboxSpec(image=images.busybox, services=services)
    box = site.controller(start_controller).client().create(spec)
    box.update(secrets={"TOKEN": site.secret(new_value())})
    service = box.service("idle")
    eventually(lambda: curl(service, f"{site.url}/hello") == "hello\n200")


def test_names_resolve_to_loopback_on_a_bridge_network(create, images, web):
    box = create(image=images.busybox, network_mode="bridge", services={"web": web()})
    service = box.service("web")
    addresses = "ip -o -4 addr | awk '{print $4}'"
    assert len(box.exec(addresses).text.split()) == 2
    assert service.exec(addresses).text == box.exec(addresses).text
    box.stop()
    box.start()
    assert box.exec("wget -qO- web:8000").text == "8000\n"
    assert service.exec("wget -O- web:8000 2>&1 | grep -c 127.0.0.1").text == "1\n"


def test_a_member_that_holds_a_guests_socket_is_not_taken_for_that_guest(create, images, web):
    box = create(services={"web": web()})
    holder = box.spawn(["python", "-c", TAKE_SOCKET, "taken"])
    eventually(lambda: "@taken" in run(box, "cat /proc/net/unix"))
    # The controller reaches a guest through this command, and gives it the link's secret.
    bridge = ["/.sandgate/bin/sandgate-guest", "bridge", "taken"]
    assert "another container listens" in run(box.service("web"), bridge, stdin=b"secret")
    assert holder.wait().text == "b''\n"
