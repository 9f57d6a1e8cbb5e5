"""The slow calls, which need the engine. Each cycle creates sandboxes, checks and destroys them."""

import contextlib

from harness import eventually
from sandgate import SandboxError, SandboxSpec, Secret, Service
from soak.checks import is_refused, run
from soak.command_calls import NOISE

LABEL = "soak.cycle"


class Cycle:
    """`name` labels its sandboxes and names its snapshot, so that a leftover can be traced."""

    def __init__(self, name, client, json, image):
        self.name = name
        self.client = client
        self.json = json
        self.image = image
        self.at_end = contextlib.ExitStack()

    def run(self, steps):
        try:
            steps(self)
        except BaseException:
            # An error here, which a fault may excuse, must not replace a failed check.
            with contextlib.suppress(SandboxError):
                self.at_end.close()
            raise
        self.at_end.close()
        assert not (doubled := self.client.list({LABEL: self.name})), f"doubled: {doubled}"

    def create(self, **spec):
        spec = {"image": self.image, "labels": {LABEL: self.name}, **spec}
        sandbox = self.client.create(SandboxSpec(max_lifetime_seconds=120, **spec))
        self.at_end.callback(sandbox.destroy)
        return sandbox

    def create_with_file(self, **spec):
        sandbox = self.create(**spec)
        sandbox.write_file("name", self.name)
        return sandbox

    def check_file(self, sandbox):
        assert sandbox.read_file("name").decode() == self.name


def upload(cycle):
    sandbox, data = cycle.create(read_only_root=True), NOISE * 4
    sandbox.write_file("data", data)
    assert sandbox.read_file("data") == data


def stop_and_start(cycle):
    sandbox = cycle.create_with_file()
    assert sandbox.stop().status == "stopped"
    assert is_refused("SANDBOX_NOT_RUNNING", lambda: sandbox.exec("true"))
    sandbox.start()
    cycle.check_file(sandbox)


def resume_on_use(cycle):
    sandbox = cycle.create_with_file(resume_on_use=True, idle_timeout_seconds=4)
    eventually(lambda: sandbox.refresh().status == "stopped", interval=0.25, message="it is idle")
    done = run(sandbox, ": >run.$$; ls run.* | wc -l; cat name")
    assert done.text == f"1\n{cycle.name}", done


def update_and_revoke(cycle):
    sandbox = cycle.create()
    # Nothing connects to these hosts.
    secrets = {"TOKEN": Secret(value=f"value-{cycle.name}", hosts=["secret.invalid"])}
    limits = sandbox.update(secrets=secrets, allow_hosts=["open.invalid"]).limits
    assert (list(limits.secrets), limits.allow_hosts) == (["TOKEN"], ("open.invalid",)), limits
    placeholder = run(sandbox, 'printf "$TOKEN"').text
    assert placeholder and secrets["TOKEN"].value not in placeholder
    limits = sandbox.update(secrets={"TOKEN": None}, allow_hosts=[]).limits
    assert not limits.secrets and not limits.allow_hosts, limits

    token = sandbox.delegate("files.read", ttl=120)

    def use_token():
        cycle.json.call("Files/Stat", token, sandboxId=sandbox.id, path="/tmp")

    use_token()
    cycle.client.revoke(token)
    eventually(lambda: is_refused("INVALID_TOKEN", use_token), 10, message="the token is refused")


def fork(cycle):
    parent = cycle.create_with_file()
    forks = parent.fork(2)
    for each in forks:
        cycle.at_end.callback(each.destroy)
    changed, unchanged = forks
    changed.edit_file("name", cycle.name, "changed")
    cycle.check_file(unchanged)
    cycle.check_file(parent)


def snapshot(cycle):
    saved = cycle.create_with_file().snapshot(cycle.name)
    cycle.at_end.callback(cycle.client.delete_snapshot, saved.name)
    cycle.check_file(cycle.create(image=saved.image))


def service(cycle):
    web = Service(
        image=cycle.image,
        command=f"echo {cycle.name} | tee /tmp/index.html && exec httpd -f -p 8080 -h /tmp",
        ready="wget -qO- localhost:8080",
    )
    sandbox = cycle.create(services={"web": web})
    page = run(sandbox, "wget -qO- web:8080")
    logs = sandbox.service("web").logs()
    if logs.exit_code is not None:
        raise SandboxError("the service was stopped under it", "ENDED_BY_SIGNAL")
    assert page.text == logs.text == f"{cycle.name}\n", (page, logs)


CYCLES = (upload, stop_and_start, resume_on_use, update_and_revoke, fork, snapshot, service)
