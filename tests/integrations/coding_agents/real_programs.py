"""Drivers of the real CLIs, each with a scripted model on loopback that speaks its API."""

import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from examples.hooks.scripted_api import _events as anthropic_events
from tests.support.tools import require


class Program:
    """`run` makes the model call each tool in turn. `heard` is then all that it was told."""

    def __init__(self, home):
        self.home, self.requests, self.steps = home, [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.program = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        folders = [str(Path(require(name)).parent) for name in (self.executable, "node")]
        home.env["PATH"] = os.pathsep.join([*folders, os.defpath])
        self.configure()

    def run(self, *steps, prompt="Do the work."):
        self.requests, self.steps = [], list(steps)
        return self.home.run(self.executable, *self.arguments, prompt)

    @property
    def heard(self):
        return json.dumps(self.requests)

    def respond(self, request):
        self.requests.append(request)
        step = None
        # A request with no tools is a side question, such as for a title.
        while step is None and self.steps and request.get("tools"):
            if callable(step := self.steps.pop(0)):  # something that happens between two calls
                step, _ = None, step()
        return self.events(step, f"call_{len(self.requests)}")

    def write(self, name, text):
        path = self.home.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not self.path.partition("?")[0].endswith(self.server.program.endpoint):
            return self.send_error(404)
        body = "".join(
            (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
            for each in self.server.program.respond(request)
        )
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(body.encode())
        return None

    def log_message(self, *args):
        pass


class ClaudeCode(Program):
    name, executable, endpoint = "claude-code", "claude", "/v1/messages"
    arguments = ("--permission-mode", "default", "--allowedTools", "Bash,Write,Grep", "-p")

    def configure(self):
        quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY"]
        quiet += ["DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"]
        self.home.env |= {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "scripted"}
        self.home.env |= dict.fromkeys(quiet, "1") | {"TMPDIR": str(self.home.folder)}

    def shell(self, command):
        return "Bash", {"command": command, "description": "Run it"}

    def write_file(self, name, content):
        return "Write", {"file_path": str(self.home.project / name), "content": content}

    def events(self, step, id):
        if step is None:
            return anthropic_events("scripted", [{"type": "text", "text": "Done."}])
        call = {"type": "tool_use", "id": id, "name": step[0], "input": step[1]}
        return anthropic_events("scripted", [call])


class Codex(Program):
    name, executable, endpoint = "codex", "codex", "/responses"
    arguments = ("exec", "--skip-git-repo-check", "-s", "workspace-write")

    def configure(self):
        self.write(
            ".codex/config.toml",
            f"""\
model = "gpt-5.5"
model_provider = "local"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
otel.metrics_exporter = "none"
model_providers.local = {{ name = "local", base_url = "{self.url}/v1", wire_api = "responses" }}
""",
        )

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False}

    def write_file(self, name, content):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+{content}\n*** End Patch\n"

    def events(self, step, id):
        if step is None:
            text = {"type": "output_text", "text": "Done."}
            item = {"type": "message", "role": "assistant", "content": [text]}
        elif isinstance(step[1], str):
            item = {"type": "custom_tool_call", "call_id": id, "name": step[0], "input": step[1]}
        else:
            item = {"type": "function_call", "call_id": id, "name": step[0]}
            item["arguments"] = json.dumps(step[1])
        return [
            {"type": "response.created", "response": {"id": id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": id}},
        ]


class Gemini(Program):
    name, executable, endpoint = "gemini", "gemini", ":streamGenerateContent"
    arguments = ("-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p")

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }
        self.write(".gemini/settings.json", "// My settings\n" + json.dumps(settings, indent=2))
        self.home.env |= {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": "scripted"}
        self.home.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}

    def shell(self, command):
        return "run_shell_command", {"command": command, "description": "Run it"}

    def write_file(self, name, content):
        return "write_file", {"file_path": name, "content": content}

    def events(self, step, id):
        part = {"functionCall": {"name": step[0], "args": step[1]}} if step else {"text": "Done."}
        return [
            {
                "candidates": [
                    {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
                ]
            }
        ]
