import pytest

from executor_server.config.settings import Settings, load_settings
from executor_server.model.limits import resolve_limits
from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_win_over_variables_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "toolcell.toml").write_text('cells = 1\nqueue = 1\n[limits]\nmemory = "64MiB"')
    monkeypatch.setenv("TOOLCELL_CELLS", "2")
    monkeypatch.setenv("TOOLCELL_QUEUE", "2")
    settings = load_settings({"cells": "3", "queue": None})
    assert (settings.cells, settings.queue, settings.memory) == (3, 2, 64 << 20)


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/a.toml").write_text('tools = "tools"')
    assert load_settings({}, tmp_path / "etc/a.toml").tools == tmp_path / "etc/tools"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("timout = 3", 'Did you mean "timeout"'),
        ('token = "x"', 'Did you mean "tokens"'),
        ("timeout = 9\nmax_timeout = 8", "above max_timeout"),
        ("cells = 0", "cells in toolcell.toml must be"),
    ],
)
def test_a_bad_file(tmp_path, text, cause):
    (tmp_path / "toolcell.toml").write_text(text)
    with pytest.raises(InvalidArgumentError, match=cause):
        load_settings({})


def test_a_ceiling_and_its_default_move_together():
    assert load_settings({"max_timeout": "5"}).timeout == 5
    assert load_settings({"timeout": "10m"}).max_timeout == 600


@pytest.mark.parametrize("name", ["timeout", "cpu"])
def test_a_lowered_ceiling_binds_background_calls_unless_they_have_their_own(name):
    def submit(**flags):
        return resolve_limits(load_settings(flags), pb.Limits(**{name: 900}), background=True)

    lowered = {f"max_{name}": "10"}
    with pytest.raises(InvalidArgumentError, match="ceiling of 10 s"):
        submit(**lowered)
    assert getattr(submit(**lowered, max_background_timeout="15m"), name) == 900
    assert getattr(submit(**{f"max_{name}": "600"}), name) == 900


def test_cpu_time_follows_a_longer_wall_time_unless_it_is_set():
    assert resolve_limits(Settings(), pb.Limits(timeout=100)).cpu == 100
    assert resolve_limits(Settings(), pb.Limits(timeout=1)).cpu == 30
    assert resolve_limits(Settings(cpu=2), pb.Limits(timeout=100)).cpu == 2


def test_the_database_and_the_socket_are_relative_to_the_file(tmp_path):
    (tmp_path / "a.toml").write_text('database = "sqlite:///r.db"\nlisten = "unix:s"')
    settings = load_settings({}, tmp_path / "a.toml")
    assert (settings.database, settings.listen) == (
        f"sqlite:///{tmp_path}/r.db",
        f"unix:{tmp_path}/s",
    )
