"""Dify's sandbox API, on a server with the guide's settings. See also test_dify_engine.py."""

import base64
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from servers import ROOT, Server, eventually
from tenants import guarded
from web_clients import HTTP, http_client
from web_origin import web_origin

from executor_server.config.hosts import HostRule

GUIDE = (ROOT / "docs/guides/dify.md").read_text()
COMPOSE = re.search(r"(?s)```yaml\n(.*?)```", GUIDE)[1]
HOST = re.search(r"CODE_EXECUTION_ENDPOINT=http://([\w:]+)", GUIDE)[1]
FETCH = {
    "python3": "import urllib.request as u; print(u.urlopen({!r}).read().decode())",
    "nodejs": "fetch({!r}).then((r) => r.text()).then(console.log)",
}
SLEEP = "import os; os.execvp('sleep', ['sleep', '7412'])"


@pytest.fixture(scope="module")
def site():
    with web_origin() as site:
        yield site


@pytest.fixture(scope="module")
def server(tmp_path_factory, site):
    env = yaml.safe_load(COMPOSE)["services"]["toolcell"]["environment"]
    tokens = {"dify": {"scopes": ["run"]}, "online": {"network": [site.host]}}
    tokens["caller"] = {"scopes": ["call"]}
    with guarded(tmp_path_factory.mktemp("dify"), HTTP, tokens=tokens, env=env) as server:
        yield server


def post(server, code, token="dify", language="python3", host=HOST, **fields):
    key = getattr(server, "tokens", {}).get(token, token)
    headers = {"host": host} | ({"x-api-key": key} if key else {})
    body = {"language": language, "code": code, "preload": "", "enable_network": True} | fields
    with http_client(server) as http:
        return http.post("/v1/sandbox/run", json=body, headers=headers)


def data(*arguments, **fields):
    reply = post(*arguments, **fields).raise_for_status().json()
    assert (reply["code"], reply["message"]) == (0, "success")
    return reply["data"]


def test_health_needs_no_key_and_the_routes_are_not_ours_to_describe(server):
    with http_client(server) as http:
        assert http.get("/health").json() == "ok"
        assert not {"/health", "/v1/sandbox/run"} & set(http.get("/openapi.json").json()["paths"])


def test_a_warning_is_no_error_and_preload_moves_no_line(server):
    code = "import sys, warnings; warnings.warn('old'); print(sys._getframe().f_lineno, '数')"
    assert data(server, code, preload="import jinja2\n\n") == {"stdout": "1 数\n", "error": ""}


@pytest.mark.parametrize(
    ("fields", "status", "code", "message"),
    [
        ({"token": None}, 401, -401, "set CODE_EXECUTION_API_KEY"),
        ({"token": "dify-sandbox"}, 401, -401, "does not know that token"),
        ({"token": "caller"}, 200, -403, 'lacks the scope "run"'),
        ({"language": "shell"}, 200, -400, '"python3" or "nodejs", not \'shell\''),
        ({"enable_network": "yes"}, 200, -400, "enable_network"),
    ],
)
def test_a_refusal_has_difys_shape(server, fields, status, code, message):
    response = post(server, "print(1)", **fields)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert message in response.json()["message"]


def test_only_the_listed_service_name_is_answered(server):
    assert post(server, "", host="sandbox:8194").status_code == 403


@pytest.mark.parametrize("language", FETCH)
def test_difys_code_has_only_its_keys_network_and_only_if_it_asks(server, site, language):
    def fetch(origin, token, **fields):
        return data(
            server, FETCH[language].format(f"{origin.url}/?size=2"), token, language, **fields
        )

    assert fetch(site, "online") == {"stdout": "xx\n", "error": ""}
    assert fetch(site, "online", enable_network=False)["error"]
    assert fetch(site, "dify")["error"]
    with web_origin() as other:
        assert f'Add "{other.host}" to `network`' in fetch(other, "online")["error"]
        assert other.paths == []


@pytest.mark.parametrize(
    "entry", ["*", "*.example.com:8443", "example.com:443", "[::1]:80", "[::1]"]
)
def test_an_allowed_host_is_granted_as_it_was_written(entry):
    assert str(HostRule.parse(entry, "network")) == entry


def test_without_tokens_any_key_will_do_and_the_settings_apply(site):
    flags = ["--http-apis=dify", "--http-hosts=toolcell", f"--allow-network={site.host}"]
    with web_origin() as proxy:
        env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy"), proxy.url)
        with Server(HTTP, *flags, "--timeout=1", "--prewarm=false", env=env) as server:
            assert data(server, FETCH["python3"].format(f"{site.url}/?size=1"))["stdout"] == "x\n"
            assert data(server, SLEEP)["error"].startswith("Timeout: ")
        assert proxy.paths == []


def test_an_exception_with_the_name_of_the_servers_own_is_the_codes_fault(server):
    code = "class CellDied(Exception): pass\nraise CellDied('apoptosis')"
    assert data(server, code)["error"].endswith("CellDied: apoptosis\n")


def test_a_stopping_server_is_not_the_codes_fault():
    with Server(HTTP, "--http-apis=dify", "--drain=0.01", "--prewarm=false") as server:
        with ThreadPoolExecutor() as threads:
            reply = threads.submit(post, server, SLEEP, host="localhost")
            eventually(lambda: server.running("sleep 7412"))
            server.process.terminate()
        assert reply.result().json()["code"] == -503


@pytest.mark.full
@pytest.mark.parametrize("token", ["dify", "online"])
def test_pandas_is_warm_however_large_the_inputs(server, token):
    inputs = base64.b64encode(bytes(2 << 20)).decode()
    count = "sys.addaudithook(lambda event, _: event == 'open' and opened.append(1))"
    code = f"import sys\nopened = []\n{count}\nimport pandas\nprint(len(opened), len('{inputs}'))"
    eventually(lambda: data(server, code, token)["stdout"] == f"0 {len(inputs)}\n", 120)


def test_every_back_end_has_jinja2(start_server):
    with start_server(HTTP, "--http-apis=dify") as server:
        code = "import jinja2; print(jinja2.Template('{{ a }}!').render(a='é'))"
        assert data(server, code, host="localhost") == {"stdout": "é!\n", "error": ""}


@pytest.mark.full
def test_the_guides_compose_file_fits_the_specification():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec"]
    subprocess.run([*check, "--default-filetype=yaml", "-"], input=COMPOSE, text=True, check=True)
