"""Debian's PostgreSQL and Redis as services, in an image that behaves as the official ones do."""

import pytest

from harness.databases import USERS
from sandgate import NotReadyError, PermissionDeniedError, SandboxSpec, Service

PASSWORD = {"POSTGRES_PASSWORD": "hunter2"}


def sql(sandbox, query):
    argv = ["psql", "-h", "db", "-U", "postgres", "-qAt", "-c", query]
    return sandbox.exec(argv, env={"PGPASSWORD": "hunter2"}, merge_output=True).text.strip()


def postgres(image, **fields):
    return Service(image=image, env=PASSWORD, ready="pg_isready -h db", **fields)


def test_both_serve_the_sandbox_and_keep_their_data_over_a_stop(create, host, databases_image):
    # A pod keeps the working directory that a service names, and not its image's volumes.
    kept = {"working_dir": "/data"} if host.name == "kubernetes" else {}
    migration = "create table if not exists t as select 42 as n"
    services = {
        "db": postgres(databases_image, command="postgres -c 'fsync=off'", **kept),
        "cache": Service(
            image=databases_image,
            command=["redis-server", "--dir", "/data"],
            **kept,
            ready=["redis-cli", "-h", "cache", "ping"],
        ),
        "migrate": Service(
            image=databases_image,
            command=["psql", "-h", "db", "-U", "postgres", "-c", migration],
            env={"PGPASSWORD": "hunter2"},
            depends_on=["db"],
            one_shot=True,
        ),
    }
    box = create(image=databases_image, services=services)
    assert sql(box, "select n from t") == "42"
    assert sql(box, "show fsync") == "off"
    assert box.exec("redis-cli -h cache set k v").text == "OK\n"
    db = box.service("db")
    assert db.exec("ps -o user= -C postgres | sort -u").text == "postgres\n"
    assert "ready to accept connections" in db.logs().text
    assert f"cache ({databases_image}), db ({databases_image})." in box.state.description

    sql(box, "insert into t values (1)")
    box.stop()
    box.start()
    assert sql(box, "select sum(n) from t") == "43"
    # Each got its stop signal and the time to act on it: Redis saves only then.
    assert "database system was shut down at" in db.logs().text
    assert box.exec("redis-cli -h cache get k").text == "v\n"


@pytest.mark.not_on("kubernetes", reason="a build needs a registry")
def test_a_task_built_from_a_dockerfile_runs_beside_postgresql(
    start_controller, databases_image, tmp_path
):
    (tmp_path / "load.sql").write_text("create table t as select generate_series(1, 3) as n")
    (tmp_path / "Dockerfile").write_text(
        f"FROM {databases_image}\n"
        "WORKDIR /task\n"
        "COPY load.sql .\n"
        'ENTRYPOINT ["psql", "-h", "db", "-U", "postgres", "-f", "load.sql"]\n'
    )
    client = start_controller().client()
    spec = SandboxSpec(
        image=client.build(tmp_path).image,
        env={"PGPASSWORD": "hunter2"},
        run_entrypoint=True,
        ready="psql -h db -U postgres -c 'table t'",
        services={"db": postgres(databases_image)},
    )
    with client.managed(spec) as task:
        assert task.state.limits.network_mode == "none"
        assert sql(task, "select sum(n) from t") == "6"


@pytest.mark.not_on("kubernetes", reason="a snapshot needs a registry")
def test_a_snapshot_of_a_seeded_database_is_a_service_with_its_data(
    start_controller, databases_image
):
    client = start_controller().client()

    def beside(image):
        return client.managed(SandboxSpec(image=databases_image, services={"db": postgres(image)}))

    with beside(databases_image) as box:
        sql(box, "create table t as select 42 as n")
        db = box.service("db")
        db.stop()
        seeded = db.snapshot()
    with beside(seeded.image) as box:
        assert sql(box, "select n from t") == "42"


def test_a_missing_password_fails_the_create_with_the_entrypoints_words(create, databases_image):
    with pytest.raises(NotReadyError, match="POSTGRES_PASSWORD: is required") as failure:
        create(services={"db": Service(image=databases_image, ready="pg_isready")})
    assert failure.value.service == "db"


def test_a_policy_without_dev_gives_the_remedy_and_the_remedy_works(
    start_controller, host, databases_image
):
    controller = start_controller(policy="[identities.ci]\n")
    client = controller.client(controller.issue("ci"))

    def create(**fields):
        services = {"db": postgres(databases_image, **fields)}
        return client.create(SandboxSpec(image=databases_image, services=services))

    with pytest.raises(NotReadyError, match=r'(?s)set `user`.*profile="dev".*chown'):
        create()
    with pytest.raises(PermissionDeniedError, match=r'services.db.profile.*profiles = \["dev"\]'):
        create(profile="dev")
    assert controller.containers() == []
    box = create(user=str(USERS["postgres"]) if host.name == "kubernetes" else "postgres")
    assert box.service("db").state.profile == "hardened"
    assert sql(box, "select 1") == "1"
