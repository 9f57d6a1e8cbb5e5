import pytest
import tomli_w

from harness import kubernetes


@pytest.fixture
def namespace(unique):
    """A namespace of the test's own. `kubernetes.make_namespace` relabels it."""
    kubernetes.make_namespace(unique)
    yield unique
    kubernetes.kubectl("delete", "namespace", unique, "--wait=false")


@pytest.fixture
def client_with(namespace, start_controller):
    """Gives the client of a controller in `namespace`, from keys of [sandboxes.kubernetes]."""

    def start(**settings):
        config = {"sandboxes": {"kubernetes": {"namespace": namespace, **settings}}}
        environment = {"KUBECONFIG": kubernetes.admin_kubeconfig()}
        return start_controller(tomli_w.dumps(config), env=environment, alone=True).client()

    return start
