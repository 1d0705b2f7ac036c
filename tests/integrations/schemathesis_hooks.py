"""Loaded by schemathesis, in its own environment. It makes what each request names, so that the
request gets past the first lookup, and judges each refusal by its message."""

import base64
import json
import os
import re
import zlib
from urllib.parse import unquote

import jsonschema_rs
import requests
import schemathesis
from schemathesis.core import NOT_SET
from schemathesis.specs.openapi.checks import negative_data_rejection

URL, NDJSON = os.environ["TOOLCELL_URL"], "application/x-ndjson"
# Lua has no packages, so no generated name can make the server fetch one.
TOOL = {"language": "lua", "source": "function main(input) return input end"}
GRANTS = ["network", "secrets", "tools", "mounts"]

# The refusals that are not for a request's form: the status, the message, and the keys that cause
# it. The request is sent again without those, so that they cannot hide a fault in the others.
BY_STATE = [
    (400, r"above this server's ceiling", ["limits"]),
    (400, r"for the session, not for a step|over the scratch limit|over its space", ["limits"]),
    (400, r"^dependencies: the runtime lua has no packages", ["dependencies"]),
    (400, r"^mounts: .* overlaps .*, which the sandbox needs", ["mounts"]),
    (400, r"is not a valid JSON Schema", ["input_schema", "output_schema", "whole_input_schema"]),
    (400, r"was not registered, because|^the source of .* is empty", ["source", "entry", "setup"]),
    (400, r"^runtime\.toml", ["files"]),
    (403, r"allow_(network|secrets|tools|mounts)", GRANTS),
    (403, r"allow_backend", ["backend"]),
    (404, r"has no version", ["version"]),
    (409, r"already exists. Use `replace`", []),
    (424, r"cannot preload|could not (pre)?load", ["preload"]),
]
# The rules that JSON Schema cannot state. Each pattern leaves out the cases that it can.
BEYOND_SCHEMAS = [
    (400, r"must be between .*, not '", ["limits"]),  # The amount that a text stands for.
    (400, r"as both a file and a folder|has the source's name", ["files", "source_name"]),
    (400, r"^the file .* is given twice", ["files"]),  # By a batch, and by one of its items.
    (400, r"^mounts: .* overlaps .*, which is another mount", ["mounts"]),
]

http = requests.Session()
http.trust_env = False
COMPONENTS = http.get(f"{URL}/openapi.json").json()["components"]


@schemathesis.serializer(NDJSON)
def as_one_line(_, value):
    return json.dumps(value).encode() + b"\n"


def jobs(body):
    """The body, and its items if it is a batch."""
    items = body.get("items") if isinstance(body, dict) else None
    found = [body, *items] if isinstance(items, list) else [body]
    return [each for each in found if isinstance(each, dict)]


def runtime_files(name):
    manifest = f'name = "{name}"\nextensions = [".made"]\ncommand = ["sh", "{{source}}"]'
    return {"runtime.toml": base64.b64encode(manifest.encode()).decode()}


def operation_of(case):
    return case.operation.definition.raw["operationId"]


@schemathesis.hook
def before_call(_, case, __):
    operation, path = operation_of(case), case.path_parameters or {}
    if operation == "attach_session" and case.body is NOT_SET:
        case.body, case.media_type = {}, "application/json"
    if operation in ("attach_session", "run_batch", "execute_batch") and jobs(case.body):
        case.body.setdefault("language", "")
    for job in jobs(case.body):
        if isinstance(job.get("language"), str):
            job["language"] = TOOL["language"]
    if zlib.crc32(ascii(case.body).encode()) % 2:
        case.headers["accept"] = NDJSON

    name, address = unquote(str(path.get("name"))), owner(case)
    if case.path.startswith("/v1/tools/"):
        http.post(f"{URL}/v1/tools", json=TOOL | {"name": name, "replace": True})
    if case.path.startswith("/v1/runtimes/"):
        http.post(f"{URL}/v1/runtimes", json={"files": runtime_files(name), "replace": True})
    if case.path.startswith("/v1/sessions/") and operation != "attach_session":
        http.put(address, json={"language": TOOL["language"]})
    if operation in ("download_file", "delete_file"):
        http.put(f"{address}/files/{path.get('path')}", data=b"\xff\x00")
    if re.fullmatch("[0-9a-f]{24}", str(path.get("call_id"))):
        http.post(f"{URL}/v1/tools", json=TOOL | {"name": "echo", "replace": True})
        path["call_id"] = http.post(f"{URL}/v1/tools/echo/submit").json()["call_id"]


def owner(case):
    """The address of the tool, runtime or session that the request is about, if there is one."""
    name = (case.path_parameters or {}).get("name")
    return name and f"{URL}{case.path.partition('/{')[0]}/{name}"


@schemathesis.hook
def after_call(_, case, response):
    if address := owner(case):
        http.delete(address)
    if operation_of(case).startswith("register_") and response.status_code < 300:
        made = values(response)[-1]
        if name := made.get("tool", made).get("name"):
            http.delete(f"{URL}{case.path}/{name}")


def media_type(response):
    return response.headers.get("content-type", [""])[0]


def values(response):
    is_json = media_type(response) in ("application/json", NDJSON)
    return [json.loads(line) for line in response.content.splitlines()] if is_json else []


def refusals(case, response):
    """A stream, a batch's item and a session's step are refused inside a reply of 200."""
    if operation_of(case) == "download_file" and response.status_code == 200:
        return
    statuses = {"invalid_argument": 400, "permission_denied": 403, "failed_precondition": 424}
    for value in values(response):
        error = value.get("result", value).get("error") or {}
        if "code" in error:
            yield (statuses | {"not_found": 404}).get(error["code"]), error["message"]
        elif error.get("type") == "InvalidArgument" and operation_of(case) != "get_call":
            yield 400, error["message"]


def causes(case, status, message):
    for expected, pattern, keys in BY_STATE + BEYOND_SCHEMAS:
        if status == expected and re.search(pattern, message, re.DOTALL):
            return keys
    if small := re.match(r"the limit (\w+) of .* is too small", message):
        given = [(job.get("limits") or {}).get(small[1]) for job in jobs(case.body)]
        if any(isinstance(value, str) for value in given):
            return ["limits"]
    # Lengths are counted in bytes, and a schema counts characters.
    if re.match(r"the file name .* is too long", message, re.DOTALL):
        names = [name for job in jobs(case.body) for name in job.get("files", ())]
        names += [job.get("source_name", "") for job in jobs(case.body)]
        if not "".join([*names, unquote(case.path_parameters.get("path", ""))]).isascii():
            return ["files", "source_name"]
    raise AssertionError(f"The document allows this, and the server refused it: {message}")


def without(case, keys):
    """False if there was nothing left to take out."""
    before = ascii((case.body, case.query))
    needed = {
        "register_tool": {"source": TOOL["source"]},
        "register_runtime": {"files": runtime_files("fuzzed")},
        "rollback_tool": {"version": 1},
        "install_packages": {"dependencies": []},
    }.get(operation_of(case), {})
    for place in [*jobs(case.body), case.query or {}]:
        for key in keys:
            if place.pop(key, None) is not None and key in needed:
                place[key] = needed[key]
    return ascii((case.body, case.query)) != before


def check_lines(case, response):
    if media_type(response) == NDJSON and operation_of(case) != "download_file":
        schema = case.operation.definition.raw["responses"]["200"]["content"][NDJSON]["schema"]
        for line in values(response):
            jsonschema_rs.validate(schema | {"components": COMPONENTS}, line)


@schemathesis.check
def the_server_agrees(context, response, case):
    check_lines(case, response)
    if case.meta.generation.mode.is_negative:
        # Nothing reads the shared keys of a batch that has no items.
        is_empty = isinstance(case.body, dict) and case.body.get("items") == []
        if not (is_empty or any(refusals(case, response))):
            negative_data_rejection(context, response, case)
        return
    while without(case, [key for each in refusals(case, response) for key in causes(case, *each)]):
        response = case.call(session=http)
        assert response.status_code < 500, response.text
        check_lines(case, response)
        case.operation.validate_response(response, case=case)
