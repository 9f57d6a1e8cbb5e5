import pytest

from console.driver import Console, chromium, new_page


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture(scope="session")
def controller(start_session_controller):
    policy = """
        [default]
        capabilities = ["create", "inspect", "exec", "files.write"]
        [identities.dashboard]
        capabilities = ["inspect"]
        view_all = true
        [identities.stranger]
        capabilities = []
    """
    return start_session_controller("history.command_text = true", policy)


@pytest.fixture(scope="session")
def console(controller):
    """The administrator's."""
    with Console(controller.config) as console:
        yield console


@pytest.fixture(scope="module")
def busy(create_shared, images):
    """Uses all of its tenth of a CPU, and has a command that is waiting for input."""
    box = create_shared(image=images.busybox, name="busy", cpus=0.1, mem_limit="64m")
    box.exec("sh -c 'while :; do :; done' >/dev/null 2>&1 &")
    box.exec("exit 3")
    box.reader = box.spawn("echo ready; echo warning >&2; cat")
    return box
