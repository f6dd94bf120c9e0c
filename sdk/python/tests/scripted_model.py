"""Anthropic's Messages API on loopback. It has Claude Code run one command, and then repeats what that printed.

As a program, it takes the command and the only key that it accepts, prints its URL, and serves until its stdin ends.
"""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def events(request, command):
    blocks = [block for message in request["messages"] for block in message["content"] if isinstance(block, dict)]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    if results or not request.get("tools"):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": f"Saw: {results}"}, "end_turn"
    else:
        block, stop = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"type": "message", "id": f"msg_{len(results)}", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


@contextmanager
def scripted_model(command, key):
    class Messages(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.headers["x-api-key"] != key or not request.get("stream"):
                return self.send_error(400)
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in events(request, command):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Messages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


if __name__ == "__main__":
    with scripted_model(*sys.argv[1:]) as url:
        print(url, flush=True)
        sys.stdin.read()
