"""A task is built from its Dockerfile, and runs beside PostgreSQL."""

from harness.dockerfiles import NEEDS_AN_ENGINE
from sandgate import SandboxSpec, Service


@NEEDS_AN_ENGINE
def test_a_built_task_runs_beside_a_built_database(client, databases_image, tmp_path):
    (tmp_path / "query.sql").write_text("select 6 * 7")
    (tmp_path / "Dockerfile").write_text(f"""
        FROM {databases_image} AS database
        ENV POSTGRES_PASSWORD=hunter2
        FROM database AS task
        ENV PGHOST=db PGUSER=postgres PGPASSWORD=$POSTGRES_PASSWORD
        COPY query.sql /task/
        """)
    database, task = (client.build(tmp_path, target=name) for name in ("database", "task"))
    services = {"db": Service(image=database.image, ready="pg_isready -h db")}
    with client.managed(SandboxSpec(image=task.image, services=services)) as sandbox:
        assert sandbox.exec("psql -At -f /task/query.sql").text == "42\n"
