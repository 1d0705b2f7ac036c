"""deploy/Dockerfile, built on the private engine, and run with the Compose file's restrictions."""

import json
import subprocess
import sys
import tomllib

import docker
import private_engine
import pytest
import yaml
from servers import ROOT, eventually, run_command

CALLS = {
    "analyze_data": {"data": [{"x": 1}, {"x": 3}]},
    "process_text": {"text": "a b"},
    "convert_units": {"value": 1, "from": "miles", "to": "km"},
    "calculate": {"a": 10, "b": 5},
    "loan_schedule": {"principal": 100, "annual_rate": 6, "months": 2},
    "generate_random_data": {"count": 1},
    "count_log_levels": {"log": "INFO a"},
}


def build_image(client, folder):
    """The engine has no network, so the base image gets a folder of wheels for an index."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [f"{ROOT}[server,data,postgres,s3]", *project["build-system"]["requires"]]
    download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={folder}/wheels"]
    download += ["--python-version=3.11", "--only-binary=:all:", f"-c{ROOT}/constraints.txt"]
    subprocess.run([*download, *wanted], check=True)
    (folder / "Dockerfile").write_text(
        f"FROM {private_engine.BASE}\nCOPY wheels /wheels\nENV UV_OFFLINE=1 UV_FIND_LINKS=/wheels"
    )
    base, _ = client.images.build(path=str(folder), forcerm=True)
    return client.images.build(
        path=str(ROOT), dockerfile="deploy/Dockerfile", buildargs={"BASE": base.id}, forcerm=True
    )[0]


@pytest.mark.timeout(900)
def test_the_image_serves_every_language_without_privileges(bare_engine, tmp_path):
    client = docker.DockerClient(bare_engine.address, timeout=600)
    (tmp_path / "base").mkdir()
    tokens = tmp_path / "tokens.toml"
    token = run_command("tokens", "new", "app", f"--tokens={tokens}").stdout.strip()
    tokens.chmod(0o644)
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["toolcell"]
    container = client.containers.run(
        build_image(client, tmp_path / "base"),
        detach=True,
        network_mode="none",
        environment={k: v for k, v in service["environment"].items() if k != "TOOLCELL_DATABASE"},
        volumes=[
            f"{tokens}:/etc/toolcell/tokens.toml:ro",
            f"{ROOT}/examples/tools:/etc/toolcell/tools:ro",
            "packages:/var/lib/toolcell",
        ],
        tmpfs=dict(each.split(":") for each in service["tmpfs"]),
        **{key: service[key] for key in ("read_only", "cap_drop", "security_opt", "init")},
    )

    def is_healthy():
        container.reload()
        assert container.status != "exited", container.logs().decode()
        return container.health == "healthy"

    try:
        eventually(is_healthy, 180)
        for name, input in CALLS.items():
            command = ["toolcell", "call", name, f"--input={json.dumps(input)}", "--json"]
            code, output = container.exec_run(command, environment={"TOOLCELL_TOKEN": token})
            assert code == 0 and json.loads(output)["backend"] == "confined", output
        assert container.exec_run("toolcell tools list").exit_code == 2  # It has no token.
        container.stop(timeout=60)
        assert container.wait()["StatusCode"] == 0
    finally:
        container.remove(force=True)
