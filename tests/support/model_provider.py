"""A stand-in for a model's provider. It streams scripted answers in OpenAI's, Anthropic's and Google's formats."""

import contextlib
import http.server
import json
import threading
from typing import NamedTuple
from urllib.parse import urlsplit


class Call(NamedTuple):
    tool: str
    arguments: dict | str
    """Text is for a custom tool of OpenAI's."""
    namespace: str | None = None


class Raw(NamedTuple):
    status: int
    body: object


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers["authorization"].removeprefix("Bearer ")

    @property
    def text(self):
        return json.dumps(self.body)


class StandIn(http.server.ThreadingHTTPServer):
    """A fake model API. Each request gets the next item of `script`: text, a Call or a Raw response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script, self.requests = [], []


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = urlsplit(self.path).path
        self.server.requests.append(Request(path, {name.lower(): value for name, value in self.headers.items()}, body))
        item = self.server.script.pop(0) if self.server.script else Raw(400, {"error": {"message": "no more script"}})
        if isinstance(item, Raw):
            status, kind, text = item.status, "application/json", json.dumps(item.body)
        else:
            status, kind = 200, "text/event-stream"
            text = stream(path, item, f"id_{len(self.server.requests)}", body["model"])
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("X-Should-Retry", "false")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def stream(path, item, name, model):
    """Returns the event stream that answers a request for `path` with text or a Call. `name` is the answer's id."""
    events = next(events for ending, events in _FORMATS.items() if path.endswith(ending))
    return "".join(map(_as_event, events(item, name, model)))


def _as_event(event):
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _chat(item, name, model):
    def chunk(delta, finish=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return {"id": name, "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices}

    if isinstance(item, Call):
        function = {"name": item.tool, "arguments": json.dumps(item.arguments)}
        yield chunk({"tool_calls": [{"index": 0, "id": name, "type": "function", "function": function}]})
    else:
        yield from (chunk({"content": letter}) for letter in item)
    yield chunk({}, "tool_calls" if isinstance(item, Call) else "stop")


def _responses(item, name, model):
    response = {"id": name, "object": "response", "created_at": 1, "model": model, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    place = {"item_id": f"item_{name}", "output_index": 0}
    if isinstance(item, Call) and isinstance(item.arguments, str):
        output = {"type": "custom_tool_call", "id": f"item_{name}", "call_id": name, "name": item.tool}
        output |= {"input": item.arguments, "namespace": item.namespace}
    elif isinstance(item, Call):
        output = {"type": "function_call", "id": f"item_{name}", "call_id": name, "name": item.tool, "arguments": ""}
        output |= {"namespace": item.namespace} if item.namespace else {}
        yield {"type": "response.output_item.added", "output_index": 0, "item": output}
        yield {"type": "response.function_call_arguments.delta", "delta": json.dumps(item.arguments), **place}
        output = output | {"arguments": json.dumps(item.arguments)}
    else:
        output = {"type": "message", "id": f"item_{name}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": output}
        for letter in item:
            yield {"type": "response.output_text.delta", "content_index": 0, "delta": letter, **place}
        output = output | {"content": [{"type": "output_text", "text": item, "annotations": []}]}
    yield {"type": "response.output_item.done", "output_index": 0, "item": output | {"status": "completed"}}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": [output], "usage": usage},
    }


def _messages(item, name, model):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": name, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    if isinstance(item, Call):
        block, reason = {"type": "tool_use", "id": name, "name": item.tool, "input": {}}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(item.arguments)}]
    else:
        block, reason = {"type": "text", "text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": letter} for letter in item]
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _gemini(item, name, _model):
    is_call = isinstance(item, Call)
    part = {"functionCall": {"id": name, "name": item.tool, "args": item.arguments}} if is_call else {"text": item}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def _code_assist(item, name, model):
    return ({"response": event} for event in _gemini(item, name, model))


_FORMATS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _messages,
    "/v1internal:streamGenerateContent": _code_assist,
    ":streamGenerateContent": _gemini,
}


@contextlib.contextmanager
def stand_in():
    with StandIn() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        yield provider
        provider.shutdown()
