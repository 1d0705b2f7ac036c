"""A local HTTP server that speaks OpenAI's and Anthropic's documented formats.

It gives the replies that it is handed, and answers 400 to what `provider_rules` refuses.
"""

import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from provider_rules import Refused, check, seal, thinking_signature


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # Pairs of a name and the text of its arguments.
    finish: str = "stop"  # Or "length", "refusal", or one of the vendor's own reasons.
    thinking: list = field(default_factory=list)  # Anthropic's blocks, or OpenAI's items.
    thinks: bool = False  # With reasoning that the server signs, and checks when it comes back.
    cut: str = ""  # Halfway, the stream "ends", "drops" or sends an "error".


@dataclass
class Failure:
    status: int
    message: str = "it failed"
    headers: dict = field(default_factory=dict)
    type: str = "api_error"


@dataclass
class Raw:
    body: str
    content_type: str = "text/event-stream"


class FakeProvider(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), Handler)
        self.replies, self.requests, self.headers, self.refusals = list(replies), [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.headers.append(self.headers)
        api = self.path.rpartition("/")[2]
        whole, events = FORMATS[api]
        try:
            check(api, body)
            reply = self.server.replies.pop(0)
            reply = reply(body) if callable(reply) else reply
        except (AssertionError, LookupError, Refused) as error:
            self.server.refusals.append(error)
            reply = Failure(400, f"invalid request: {error!r}")
        turn = len(self.server.requests)
        if isinstance(reply, Failure):
            error = {"type": "error", "error": {"type": reply.type, "message": reply.message}}
            self.send(reply.status, json.dumps(error), reply.headers)
        elif isinstance(reply, Raw):
            self.send(200, reply.body, {"content-type": reply.content_type})
        elif not body.get("stream"):
            self.send(200, json.dumps(whole(reply, turn, body)))
        else:
            self.stream(list(events(reply, turn, body)), reply.cut)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, status, text, headers=None):
        content = text.encode()
        usual = {"content-type": "application/json", "content-length": len(content)}
        self.start(status, usual | (headers or {}))
        self.wfile.write(content)

    def stream(self, events, cut):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if cut:
            events = events[: len(events) // 2]
        if cut == "error":
            events.append(
                event("error", error={"type": "overloaded_error", "message": "Overloaded"})
            )
        for each in events:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(each.encode()), each.encode()))
        if cut == "drops":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def openai_finish(reply):
    if reply.finish not in ("stop", "refusal"):
        return reply.finish
    return "tool_calls" if reply.calls else "stop"


OPENAI_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
OPENAI_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "m"}


def openai_completion(reply, turn, _):
    calls = [
        {
            "id": f"call_{turn}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": text},
        }
        for index, (name, text) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": None, "refusal": None, "tool_calls": calls or None}
    message["refusal" if reply.finish == "refusal" else "content"] = reply.text or None
    choice = {"index": 0, "message": message, "finish_reason": openai_finish(reply)}
    return OPENAI_HEAD | {"object": "chat.completion", "choices": [choice], "usage": OPENAI_USAGE}


def chunk(delta=None, finish=None, **rest):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    body = OPENAI_HEAD | {"object": "chat.completion.chunk", "choices": choices, **rest}
    return f"data: {json.dumps(body)}\n\n"


def openai_events(reply, turn, _):
    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(reply.text):
        yield chunk({"refusal" if reply.finish == "refusal" else "content": piece})
    for index, (name, _) in enumerate(reply.calls):
        call = {"index": index, "id": f"call_{turn}_{index}", "type": "function"}
        yield chunk({"tool_calls": [call | {"function": {"name": name, "arguments": ""}}]})
    # The calls' fragments come by turns.
    fragments = [
        (place, index, piece)
        for index, (_, text) in enumerate(reply.calls)
        for place, piece in enumerate(pieces(text))
    ]
    for _, index, piece in sorted(fragments):
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, openai_finish(reply))
    yield chunk(usage=OPENAI_USAGE)
    yield "data: [DONE]\n\n"


def event(kind, **body):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **body})}\n\n"


def anthropic_message(reply, turn, _):
    content = [*reply.thinking, *([{"type": "text", "text": reply.text}] if reply.text else [])]
    for index, (name, text) in enumerate(reply.calls):
        call = {"type": "tool_use", "id": f"toolu_{turn}_{index}", "name": name}
        content.append(call | {"input": json.loads(text)})
    return ANTHROPIC_HEAD | {"content": content, "stop_reason": anthropic_finish(reply)}


ANTHROPIC_HEAD = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [],
    "usage": {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 1},
}


def anthropic_finish(reply):
    usual = "tool_use" if reply.calls else "end_turn"
    return {"length": "max_tokens", "stop": usual}.get(reply.finish, reply.finish)


def anthropic_events(reply, turn, body):
    if reply.thinks:
        signature = thinking_signature(body, body["messages"])
        block = {"type": "thinking", "thinking": "Hm.", "signature": signature}
        reply = replace(reply, thinking=[block])
    deltas = lambda kind, key, text: [{"type": kind, key: piece} for piece in pieces(text)]
    blocks = []
    for block in reply.thinking:
        if block["type"] == "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            thought = deltas("thinking_delta", "thinking", block["thinking"])
            blocks.append((block | {"thinking": "", "signature": ""}, [*thought, signed]))
        else:
            blocks.append((block, []))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text_delta", "text", reply.text)))
    for index, (name, text) in enumerate(reply.calls):
        start = {"type": "tool_use", "id": f"toolu_{turn}_{index}", "name": name, "input": {}}
        blocks.append((start, deltas("input_json_delta", "partial_json", text)))
    yield event("message_start", message=ANTHROPIC_HEAD)
    yield event("ping")
    for index, (start, changes) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=start)
        for delta in changes:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    yield event(
        "message_delta", delta={"stop_reason": anthropic_finish(reply)}, usage={"output_tokens": 5}
    )
    yield event("message_stop")


def responses_output(reply, turn, body):
    items = []
    if reply.thinks:
        reasoning = {"type": "reasoning", "id": f"rs_{turn}", "summary": []}
        if "reasoning.encrypted_content" in body.get("include", ()):
            reasoning["encrypted_content"] = seal(reasoning["id"])
        items.append(reasoning)
    items += reply.thinking
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.finish == "refusal":
            part = {"type": "refusal", "refusal": reply.text}
        message = {"type": "message", "role": "assistant", "content": [part]}
        items.append(message | {"id": f"msg_{turn}", "status": "completed"})
    for index, (name, text) in enumerate(reply.calls):
        ids = {"id": f"fc_{turn}_{index}", "call_id": f"call_{turn}_{index}"}
        items.append({"type": "function_call", "name": name, "arguments": text} | ids)
    return items


def responses_whole(reply, turn, body):
    response = {"id": f"resp_{turn}", "object": "response", "status": "completed"}
    if reply.finish == "length":
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    elif reply.finish == "error":
        response |= {"status": "failed", "error": {"code": "server_error", "message": "an error"}}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return response | {"output": responses_output(reply, turn, body), "usage": usage}


def responses_events(reply, turn, body):
    response = responses_whole(reply, turn, body)
    yield event("response.created", response=response | {"status": "in_progress", "output": []})
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        yield event("response.output_item.added", item={"type": item["type"]}, **place)
        for part in item.get("content", ()):
            for piece in pieces(part.get("text") or part["refusal"]):
                yield event(f"response.{part['type']}.delta", delta=piece, **place)
        for piece in pieces(item.get("arguments", "")):
            yield event("response.function_call_arguments.delta", delta=piece, **place)
        yield event("response.output_item.done", item=item, **place)
    yield event(f"response.{response['status']}", response=response)


# For each API's path: a whole reply, and the events of a streamed one.
FORMATS = {
    "completions": (openai_completion, openai_events),
    "messages": (anthropic_message, anthropic_events),
    "responses": (responses_whole, responses_events),
}
