"""An MCP server without a library, which answers as told. Its protocol is `old` or `new`."""

import json
import os
import sys

IS_OLD = sys.argv[1] == "old"
NEW = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("give", "offer", "pid")]
offered = []


def answer(method, parameters):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
    if method == "initialize":
        return about | {"protocolVersion": "2024-11-05"} if IS_OLD else None
    if method == "server/discover":
        return (
            sys.exit("unknown method") if IS_OLD else about | {"supportedVersions": ["2026-07-28"]}
        )
    if method == "tools/list":
        return {"tools": tools + offered}
    arguments = parameters["arguments"]
    if parameters["name"] == "give":
        return arguments
    if parameters["name"] == "offer":
        offered[:] = arguments["tools"]
    return {"content": [], "structuredContent": {"pid": os.getpid(), **arguments}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        if (result := answer(request["method"], request.get("params"))) is None:
            reply = {"error": {"code": -32601, "message": "unknown method"}}
        else:
            reply = {"result": result if IS_OLD else NEW | result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
