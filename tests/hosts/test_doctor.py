"""What `doctor` says of a host is what a server and its tools meet there."""

import os
import shutil

import pytest
from hosts.claims import check_doctor, doctor
from servers import Server, as_ordinary_user, cannot_run, run_command

FLAGS = ("--backend=native", "--prewarm=false")


def test_this_host():
    status, findings = doctor([])
    with Server(*FLAGS) as server:
        held_by = check_doctor(findings, server)
    assert status == 0
    # The guest says which it has set up, so that its runs cannot all fall to the watchdog unseen.
    if expected := os.environ.get("EXPECTED_CGROUP"):
        assert expected == (str(held_by) if isinstance(held_by, int) else "none")


@pytest.mark.full
def test_a_user_who_may_write_to_no_cgroup():
    if os.geteuid() != 0:
        cannot_run("only root can become a user who has no cgroup")
    status, findings = doctor(as_ordinary_user(), env={"HOME": "/nonexistent"})
    with Server(*FLAGS, prefix=as_ordinary_user()) as server:
        assert "/sys/fs/cgroup" in check_doctor(findings, server)
    assert status == 0 and "docs/guides/hosts.md" in findings["native limits"][1]


@pytest.mark.parametrize(
    ("complaint", "fix"),
    [
        ("Unknown option --size", "0.7 or later"),
        ("The --size option is not permitted in setuid mode", "chmod u-s"),
        ("setuid use of bubblewrap is not supported", "chmod u-s"),
        ("setting up uid map: Permission denied", "AppArmor profile"),
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor profile"),
    ],
)
def test_a_bubblewrap_that_refuses(tmp_path, complaint, fix):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {complaint}' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "setpriv").symlink_to(shutil.which("setpriv"))
    status, findings = doctor([], env={"PATH": str(tmp_path)})
    details = findings["native back end"][1]
    assert status == 1 and complaint in details and fix in details


def test_docker(engine):
    status, findings = doctor([], "docker", env=engine.env)
    assert status == 0 and findings["shell"] == ("ok", "starts on docker")
    with Server("--backend=docker", "--prewarm=false", env=engine.env) as server:
        at_start = server.log
        on_v1 = server.client.run("shell", "test -d /sys/fs/cgroup/memory").ok
        assert server.log.count("TCP buffers") == at_start.count("TCP buffers") == on_v1
    assert ("TCP buffers" in findings.get("docker limits", ("", ""))[1]) == on_v1


def test_an_engine_that_does_not_answer():
    status, findings = doctor([], "docker")
    assert status == 1 and "Start it, or set DOCKER_HOST" in findings["docker back end"][1]


def test_an_unknown_language():
    outcome = run_command("doctor", "rubby")
    assert outcome.returncode == 2 and 'Did you mean "ruby"' in outcome.stderr


def test_gvisor(engine):
    if not shutil.which("runsc"):
        cannot_run("gVisor is not installed: apt-get install runsc")
    flags = ("--backend=docker", "--oci-runtime=runsc")
    said = run_command("doctor", "lua", *flags, env=engine.env).stdout
    assert "a kernel of its own" in said and "only one call" in said and "starts on docker" in said


@pytest.mark.full
def test_a_host_with_no_cjk_font():
    if os.geteuid() != 0:
        cannot_run("only root can hide the fonts")
    hide = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs none /usr/share/fonts && exec "$@"', "sh")
    assert "no CJK font" in run_command("doctor", "python", prefix=hide).stdout
    assert "no CJK font" not in run_command("doctor", "python").stdout
