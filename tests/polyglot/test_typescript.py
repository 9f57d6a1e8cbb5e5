"""The TypeScript client on a sound link. tests/faults runs it on broken ones."""

import json
import os
import shutil
import subprocess

import pytest
from certificates import Operator, files_of
from workloads import await_release, release

from faults.driver import CallFailed, Driver
from harness import ROOT
from harness.markdown import code_blocks

PACKAGE = ROOT / "sdk-typescript"
EXAMPLES = {
    f"{page.stem}-{block.line}": block
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    for block in code_blocks(page)
    if block.language == "ts" and not block.excused
}


def run(*command, cwd=PACKAGE, stdin=None, **variables):
    """Gives the output of a command that must succeed, with no warning, and end by itself."""
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    options = {"capture_output": True, "text": True, "timeout": 240}
    done = subprocess.run(command, cwd=cwd, env=env, stdin=stdin, **options)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def script(code):
    return ["node", "--input-type=module", "--eval", f'import {{ Client }} from "sandgate"; {code}']


@pytest.mark.parametrize("file", sorted(path.name for path in PACKAGE.glob("test/*.test.js")))
def test_its_own_tests(file, controller, images):
    variables = {"SANDGATE_CONFIG": controller.config, "SANDGATE_TEST_IMAGE": images.debian}
    node = ["node", "--disable-warning=ExperimentalWarning", "--test-reporter=tap"]
    assert "\n# skipped 0\n" in run(*node, f"test/{file}", **variables)


@pytest.fixture(scope="module")
def project(tmp_path_factory, images):
    """An empty project with the packed archive installed, and the manual's examples compiled."""
    source, project = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("project")
    unbuilt = shutil.ignore_patterns("dist", "node_modules", "*.tgz")
    shutil.copytree(PACKAGE, source, ignore=unbuilt, dirs_exist_ok=True)
    types = os.environ["SANDGATE_TYPE_ROOTS"]
    (source / "node_modules").mkdir()
    (source / "node_modules/@types").symlink_to(types)
    npm = ["npm", "--offline", "--no-update-notifier", "--cache", source / "cache"]
    run(*npm, "pack", cwd=source)

    (project / "package.json").write_text('{"type": "module"}')
    run(*npm, "install", "--no-audit", *source.glob("*.tgz"), cwd=project)
    for name, block in EXAMPLES.items():
        (project / f"{name}.ts").write_text(block.code.replace("python:3.13-slim", images.debian))
    shutil.copy(PACKAGE / "test/types.ts", project)
    options = {"strict": True, "target": "es2022", "module": "nodenext", "skipLibCheck": True}
    options |= {"lib": ["es2022"], "typeRoots": [types]}
    (project / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run("tsc", cwd=project)
    return project


def test_the_archive_installs_alone_and_has_only_the_built_client(project):
    assert [path.name for path in project.glob("node_modules/[!.]*")] == ["sandgate"]
    installed = {path.name for path in project.glob("node_modules/sandgate/*")}
    assert installed == {"LICENSE", "README.md", "dist", "package.json"}
    required = 'console.log(require("sandgate").Client.name)'
    assert run("node", "--input-type=commonjs", "--eval", required, cwd=project) == "Client\n"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manuals_example_runs_and_leaves_no_sandbox(name, project, controller, client):
    before = {sandbox.id for sandbox in client.list()}
    run("node", f"{name}.js", cwd=project, SANDGATE_CONFIG=controller.config)
    assert {sandbox.id for sandbox in client.list()} == before


def test_a_program_ends_when_it_waits_for_nothing(controller, shared_sandbox):
    code = f"""
        const sandbox = await new Client().get("{shared_sandbox.id}");
        await sandbox.spawn("sleep 600");
        await sandbox.exec("true", {{ stdin: process.stdin }});
        await sandbox.stream("echo a; sleep 600").next();
        sandbox.exec("sleep 0.5; echo late").then(({{ text }}) => process.stdout.write(text));
    """
    reader, writer = os.pipe()
    with open(reader) as silent, open(writer, "w"):
        assert run(*script(code), stdin=silent, SANDGATE_CONFIG=controller.config) == "late\n"


def test_a_cell_resumes_after_its_results(link_proxy, shared_sandbox, unique):
    cell = f"import os; display(1); display(2); os.system({await_release(unique)!r}); 3"
    code = f"""
        const sandbox = await new Client().get("{shared_sandbox.id}");
        for await (const event of sandbox.stream({{ code: {json.dumps(cell)} }})) {{
          console.log(event.text?.["text/plain"] ?? event.type);
        }}
    """
    env = {**os.environ, "SANDGATE_CONFIG": str(link_proxy.config)}
    with subprocess.Popen(script(code), cwd=PACKAGE, env=env, stdout=subprocess.PIPE) as node:
        assert [node.stdout.readline(), node.stdout.readline()] == [b"1\n", b"2\n"]
        link_proxy.cut()
        release(shared_sandbox, unique)
        assert node.stdout.read() == b"3\nexit\n"


def test_a_refused_certificate_is_explained_and_a_renewed_one_is_taken_up(
    start_controller, controller, tmp_path
):
    operator = Operator(tmp_path)
    own = start_controller(operator.config)
    config = tmp_path / "client.toml"
    keys = "".join(f'{name} = "{name}.pem"\n' for name in ("ca", "cert", "key"))
    config.write_text(f'endpoint = "{own.endpoint}"\n{keys}')

    def install(ca, signed):
        for name, pem in {"ca": ca, "cert": signed.cert, "key": signed.key}.items():
            files_of(config)[name].write_bytes(pem)

    another_ca = files_of(controller.config)["ca"].read_bytes()
    install(another_ca, operator.ca.sign("agent"))
    with Driver("typescript", config) as driver:
        with pytest.raises(CallFailed, match="cannot trust the controller"):
            driver.call("open", "a")
        install(operator.ca.cert, operator.ca.sign("agent", days=(-2, -1)))
        with pytest.raises(CallFailed, match="expired"):
            driver.call("open", "a")
        install(operator.ca.cert, operator.ca.sign("agent"))
        with pytest.raises(CallFailed, match="sandbox a does not exist"):
            driver.call("open", "a")

    config.write_text(f'{config.read_text()}server_name = "other.test"')
    with Driver("typescript", config) as driver, pytest.raises(CallFailed, match="other.test"):
        driver.call("open", "a")
    own.stop()
    with Driver("typescript", config) as driver, pytest.raises(CallFailed, match="cannot reach"):
        driver.call("open", "a")
