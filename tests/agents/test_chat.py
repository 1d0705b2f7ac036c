"""`toolcell chat`."""

import os
import pty
import select
import subprocess

import pytest
from fake_providers import Failure, FakeProvider, Reply
from servers import ROOT, TOOLCELL, eventually, run_command

pytestmark = pytest.mark.full


def test_a_conversation_with_a_servers_tools(server):
    replies = (
        Reply(calls=[("calculate", '{"a": 6, "b": 7}')]),
        Reply("It is \x1b]0;x\x0742."),
        Reply("Yes."),
        Reply("Hi."),
    )
    with FakeProvider(*replies) as provider:
        done = run_command(
            *("chat", "--server", server.address, "--instructions", "Be brief."),
            input="6 times 7?\n\n/tools\nSure?\n/new\nHello\n/quit\nnever sent\n",
            env={"TOOLCELL_MODEL": "anthropic:m", "ANTHROPIC_BASE_URL": provider.url},
        )
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[0], lines[-2:]) == (0, r"It is \x1b]0;x\x0742.", ["Yes.", "Hi."])
    assert any(line.startswith("calculate: Add") for line in lines)
    assert '"product":42' in done.stderr
    assert "Traceback" not in done.stderr
    assert [len(request["messages"]) for request in provider.requests] == [1, 3, 5, 1]
    assert provider.requests[0]["system"] == "Be brief."


def test_a_private_server_code_and_files(tmp_path):
    replies = Reply(calls=[("run_code", '{"code": "echo hi > note.txt"}')]), Failure(404)
    with FakeProvider(*replies) as provider:
        done = run_command(
            *("chat", "--model=m", "--base-url", provider.url, "--code=shell", "--out", tmp_path),
            *("--tools", ROOT / "examples/tools/calculate"),
            input="Write a note\n",
        )
    assert (tmp_path / "note.txt").read_text() == "hi\n"
    assert done.returncode == 2
    assert done.stderr.endswith("Check the model's name, and the base URL.\n")


def test_no_server_and_no_model(tmp_path):
    done = run_command("chat", "--model=m", f"--server=unix:{tmp_path}/none")
    assert (done.returncode, "--tools DIR" in done.stderr) == (2, True)
    assert "--model" in run_command("chat").stderr


def test_in_a_terminal_an_error_or_ctrl_c_ends_only_that_answer(server):
    replies = (
        Failure(400),
        Reply(calls=[("run_code", '{"code": "sleep 219"}')]),
        Reply("Still here."),
    )
    ours, theirs = pty.openpty()
    shown = bytearray()

    def wait_for(text):
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown.extend(os.read(ours, 4096))
        del shown[: shown.index(text) + len(text)]

    def type_in(keys):
        wait_for(b"> ")
        os.write(ours, keys)

    with FakeProvider(*replies) as provider:
        flags = [
            "--model=m",
            f"--base-url={provider.url}",
            f"--server={server.address}",
            "--code=sh",
        ]
        command = ["setsid", "--ctty", "env", "--default-signal=INT", *TOOLCELL, "chat", *flags]
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as chat:
            try:
                type_in(b"one\n")
                wait_for(b"answered 400")
                type_in(b"two\n")
                eventually(lambda: server.running("sleep 219"), 60)
                os.write(ours, b"\x03")
                eventually(lambda: not server.running("sleep 219"))
                type_in(b"three\n")
                wait_for(b"Still here.")
                type_in(b"/quit\n")
                assert chat.wait(60) == 0
            finally:
                chat.kill()
                os.close(ours)
                os.close(theirs)
    # The model is told that the call was stopped, since it may have had effects.
    assert [each["role"] for each in provider.requests[2]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "user",
    ]
