"""The programs in examples/jobs, on each back end."""

import os
import subprocess
import sys

import pytest
from servers import ROOT

PRINTS = {
    "call_an_api": ['{"EUR":0.92}', "calling with ***", 'Add "elsewhere.invalid" to `network`'],
    "chart_from_csv": ['{"north":543,"south":493}', "figure_1.png (image/png)"],
    "combine_tools": ["A marathon is 105 laps"],
    "reshape_json": ["10.", "90000 orders of 1000 customers"],
    "score_programs": ["1 cpu_limit, 50 error, 399 right, 50 wrong"],
}


def with_hosts(job):
    """Only two jobs need anything from an image. A job cannot start a `confined` server."""
    hosts = ["native", "docker"] if job.stem in ("call_an_api", "chart_from_csv") else ["native"]
    return pytest.param(job, id=job.stem, marks=pytest.mark.hosts(*hosts))


@pytest.mark.parametrize("job", [*map(with_hosts, sorted(ROOT.glob("examples/jobs/*.py")))])
@pytest.mark.full
def test_job(start_server, job, tmp_path):
    env = os.environ | start_server.env | {"TOOLCELL_PREWARM": "false"}
    printed = subprocess.check_output([sys.executable, job], cwd=tmp_path, env=env, text=True)
    for text in [*PRINTS[job.stem], f"on {start_server.backend}"]:
        assert text in printed
    if job.stem == "chart_from_csv":
        assert (tmp_path / "figure_1.png").read_bytes().startswith(b"\x89PNG")
