"""The real LiteLLM proxy, with the documented files, between a client and a scripted model."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
import urllib3
import yaml

from tests.docs.pages import LITELLM_FILES
from tests.service.litellm.scripted_model import ScriptedModel
from tests.service.litellm.shop import SSN, held
from tests.support.processes import Process, free_port
from tests.support.tools import require

pytestmark = pytest.mark.programs

# LiteLLM's own keys need PostgreSQL. This gives it the same facts about a key.
KEYS = """
from fastapi import Request
from litellm.proxy._types import UserAPIKeyAuth

async def authenticate(request: Request, api_key: str):
    _, alias, team = api_key.split("-")
    return UserAPIKeyAuth(api_key=api_key, key_alias=alias or None, team_id=team or None)
"""
LOCAL = (
    *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
    *("BLOG_POSTS", "POLICY_TEMPLATES"),
)
MODELS = {
    "chat/completions": "openai/gpt-4o",
    "messages": "anthropic/claude-sonnet-4-5",
    "responses": "openai/gpt-4o",
    "embeddings": "openai/text-embedding-3-small",
}


@pytest.fixture(scope="module")
def proxy(shop, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    files = {block.language: block.text for block in LITELLM_FILES}
    with closing(ScriptedModel()) as model:
        local = {"api_base": model.url, "api_key": "none"}
        models = [
            {"model_name": api.replace("/", "-"), "litellm_params": local | {"model": name}}
            for api, name in MODELS.items()
        ]
        own = {"model_list": models, "general_settings": {"custom_auth": "keys.authenticate"}}
        (folder / "config.yaml").write_text(yaml.safe_dump(own) + files["yaml"])
        (folder / "decidable.py").write_text(files["python"])
        (folder / "keys.py").write_text(KEYS)
        env = {f"LITELLM_LOCAL_{name}": "True" for name in LOCAL}
        env |= {"NORMSTREAM_SERVICE": shop.url, "NORMSTREAM_TOKEN": shop.token, "PYTHONPATH": None}
        env |= {"LITELLM_MASTER_KEY": f"sk-{uuid.uuid4().hex}", "HOME": folder}
        env |= {"GEMINI_API_BASE": model.url, "ANTHROPIC_API_BASE": model.url}
        env |= {"ANTHROPIC_API_KEY": "none"}
        options = "--config", "config.yaml", "--host", "127.0.0.1", "--port", port
        with Process(require("litellm"), *options, env=env, cwd=folder) as process:
            process.wait_for("Uvicorn running")
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}", model=model)


class App:
    """An application that knows nothing of normstream, and keeps its chat's history."""

    def __init__(self, proxy, api="chat/completions", stream=False, session=True):
        self.proxy, self.api, self.stream, self.history = proxy, api, stream, []
        self.model = api.replace("/", "-")
        self.key, self.name = "sk-support-acme", uuid.uuid4().hex
        self.headers = {"x-litellm-session-id": self.name} if session else {}

    def post(self, path, body):
        headers = self.headers | {"authorization": f"Bearer {self.key}"}
        response = urllib3.request(
            "POST", self.proxy.url + path, json=body, headers=headers, retries=False, timeout=60
        )
        return SimpleNamespace(status=response.status, text=response.data.decode())

    def ask(self, text="", *calls, **more):
        """The model will answer with this text and these calls."""
        self.calls = [(f"call_{uuid.uuid4().hex}", tool, _text(args)) for tool, args in calls]
        self.proxy.model.text, self.proxy.model.calls = text, self.calls
        self.proxy.model.requests.clear()
        body = {"model": self.model, "stream": self.stream}
        body |= {"input" if self.api == "responses" else "messages": self.history}
        if self.api == "messages":
            body |= {"max_tokens": 99, "metadata": {"user_id": self.name}}
        else:
            body |= {"user": self.name}
        return self.post(f"/v1/{self.api}", body | more)

    def say(self, text, role="user"):
        self.history.append({"role": role, "content": text})
        return self

    def report(self, result):
        [(id, tool, args)] = self.calls
        if self.api == "messages":
            call = {"type": "tool_use", "id": id, "name": tool, "input": json.loads(args)}
            self.say([call], "assistant")
            self.say([{"type": "tool_result", "tool_use_id": id, "content": result}])
        elif self.api == "responses":
            call = {"type": "function_call", "call_id": id, "name": tool, "arguments": args}
            output = {"type": "function_call_output", "call_id": id, "output": result}
            self.history += [call, output]
        else:
            call = {"id": id, "type": "function", "function": {"name": tool, "arguments": args}}
            self.history.append({"role": "assistant", "content": None, "tool_calls": [call]})
            self.history.append({"role": "tool", "tool_call_id": id, "content": result})
        return self

    def got_call(self, response):
        return any(id in response.text for id, *_ in self.calls)

    def has_failed(self, response):
        is_in_stream = self.stream and self.api == "responses"
        return "response.failed" in response.text if is_in_stream else response.status == 400

    @property
    def shown(self):
        """What the model was last shown."""
        return json.dumps(self.proxy.model.requests)


def _text(args):
    return args if isinstance(args, str) else json.dumps(args)


@pytest.fixture(
    params=[(api, stream) for api in list(MODELS)[:3] for stream in (False, True)],
    ids=lambda param: param[0] + "-stream" * param[1],
)
def app(proxy, request):
    return App(proxy, *request.param)


@pytest.mark.parametrize("has_session", [True, False])
def test_each_step_of_a_chat_is_one_event(app, log, has_session):
    app.headers = app.headers if has_session else {}
    app.say("Refund order 7")
    assert app.got_call(app.ask("I will look it up.", ("get_order", {"order": 7})))
    app.report('{"paid": 80}')
    refused = app.ask("", ("refund", {"order": 7, "amount": 800}))
    assert not app.got_call(refused) and "more-than-was-paid" in refused.text
    assert app.got_call(app.ask("", ("refund", {"order": 7, "amount": 80})))
    assert app.report("refunded").ask("Done.").status == 200
    assert log.story() == [
        ("user", None, "Refund order 7", "allow"),
        ("support", None, "I will look it up.", "allow"),
        ("support", "get_order", {"order": 7}, "allow"),
        ("support", "get_order", '{"paid": 80}', "allow"),
        ("support", "refund", {"order": 7, "amount": 800}, "block"),
        ("support", "refund", {"order": 7, "amount": 80}, "allow"),
        ("support", "refund", "refunded", "allow"),
        ("support", None, "Done.", "allow"),
    ]
    assert len({(event["tenant"], event["conversation"]) for event in log.events()}) == 1


def test_a_blocked_call_keeps_the_whole_response_in(app):
    refused = app.say("Go").ask("A long preamble. " * 9, ("pay", {"amount": 5}), ("wipe", {}))
    assert app.has_failed(refused) and "no-wiping" in refused.text
    assert not app.got_call(refused)
    assert app.got_call(app.ask("", ("pay", {"amount": 5}))), "the first was not refunded"


def test_a_stream_that_breaks_off_lets_no_call_out(proxy, monkeypatch):
    monkeypatch.setattr(proxy.model, "breaks_off", True)
    apps = [App(proxy, api, stream=True).say("Go") for api in list(MODELS)[:3]]
    got = {app.api: app.got_call(app.ask("", ("wipe", {}), ("read", {}))) for app in apps}
    assert got == dict.fromkeys(got, False)


def test_a_model_of_another_api_is_gated_too(app, log):
    app.model = "chat-completions" if app.api == "messages" else "messages"
    assert app.got_call(app.say("Refund 7").ask("", ("get_order", {"order": 7})))
    assert app.got_call(app.report('{"paid": 8}').ask("", ("refund", {"order": 7, "amount": 8})))
    assert not app.got_call(app.ask("", ("wipe", {})))
    assert [step[-1] for step in log.story()] == [*["allow"] * 4, "block"]


@pytest.mark.parametrize("result", ['{"paid": 8}', [{"type": "text", "text": '{"paid": 8}'}]])
def test_a_result_that_is_flagged_as_an_error_is_one(proxy, log, result):
    app = App(proxy, "messages").say("Refund 7")
    app.ask("", ("get_order", {"order": 7}))
    app.report(result).history[-1]["content"][0]["is_error"] = True
    assert not app.got_call(app.ask("", ("refund", {"order": 7, "amount": 8})))
    assert log.events()[2]["error"].startswith("Error:")


def test_a_held_call_goes_out_once_it_is_approved(app, shop):
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(app.say("Pay").ask, "", ("pay", {"amount": 900}))
        request = held(shop.operator)
        assert not asked.done()
        shop.operator.approve(request.id)
        assert app.got_call(asked.result())


def test_the_model_sees_masks_and_nothing_that_was_blocked(app):
    refused = app.say("Take this poison").ask("No.")
    assert (refused.status, app.shown) == (400, "[]")
    app.say(f"My SSN is {SSN}").ask("", ("get_order", {"order": 1}))
    app.report(f"It is for {SSN}").ask("", ("get_order", {"order": 2}))
    [(last_call, *_)] = app.calls
    assert app.report("Drink the poison").ask("Well.").status == 200
    assert SSN not in app.shown and "this poison" not in app.shown and "Drink" not in app.shown
    assert "My SSN is [" in app.shown and "It is for [" in app.shown
    assert app.shown.count("withheld by policy") == 2
    assert app.shown.count(last_call) == 2, "a call and its result must stay a pair"


def test_a_reply_is_masked_or_else_blocked(app):
    reply = app.say("Whose is it?").ask(f"It is {SSN}.")
    assert SSN not in reply.text
    assert app.has_failed(reply) if app.stream else "It is [ssn]." in reply.text


@pytest.mark.parametrize("key", ["sk-support-acme", "sk--"])
def test_a_client_can_not_choose_its_agent_or_switch_the_guardrail_off(app, log, key):
    app.key = key
    claims = {"user_api_key_alias": "boss", "user_api_key_team_id": "rival"}
    claims |= {"disable_global_guardrails": True, "guardrails": []}
    app.say("Go").ask("", ("wipe", {}), metadata=claims, litellm_metadata=claims, guardrails=[])
    call = log.events()[-1]
    assert call["tool"] == "wipe" and log.story()[-1][-1] == "block"
    assert call["agent"].startswith("support" if "acme" in key else "key-")
    assert {each.get("tenant") for each in log.events()} == {"acme" if "acme" in key else None}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat/completions", "responses"])
def test_broken_arguments_do_not_go_out(proxy, api, stream):
    app = App(proxy, api, stream).say("Pay")
    refused = app.ask("", ("pay", '{"amount": 900, "amount": 5}'))
    assert "same key twice" in refused.text and not app.got_call(refused)


def test_a_tool_that_takes_free_text_is_decided_and_reported(proxy, log):
    app = App(proxy, "responses").say("Fix it")
    assert app.got_call(app.ask("", ("apply_patch", "*** Begin")))
    named = {"call_id": app.calls[0][0]}
    app.history.append(
        named | {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin"}
    )
    app.history.append(named | {"type": "custom_tool_call_output", "output": "ok"})
    app.ask("Done.")
    _, call, result, _ = log.events()
    assert list(call["args"].values()) == ["*** Begin"] and result["reply_to"] == call["id"]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("chat/completions", {"functions": [{"name": "wipe", "parameters": {}}]}),
        ("chat/completions", {"extra_body": {"functions": [{"name": "wipe"}]}}),
        ("chat/completions", {"stream": "yes"}),
        ("chat/completions", {"model": "chat-completions,chat-completions"}),
        ("responses", {"tools": [{"type": "local_shell"}]}),
        ("responses", {"tools": [{"type": "computer_use_preview"}]}),
        ("responses", {"background": True}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"previous_response_id": "resp_1"}),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
    ],
)
def test_what_would_hide_a_call_is_refused(proxy, api, fields):
    app = App(proxy, api).say("Go")
    refused = app.ask("Fine.", **fields)
    assert refused.status in (400, 403) and app.shown == "[]", refused.text


@pytest.mark.parametrize(
    "path", ["/v1beta/models/chat-completions:generateContent", "/anthropic/v1/messages"]
)
def test_other_apis_with_tools_are_refused(proxy, path):
    app = App(proxy)
    proxy.model.requests.clear()
    body = {"contents": [{"role": "user", "parts": [{"text": "Go"}]}], "model": "messages"}
    assert "policy can't be applied" in app.post(path, body).text and app.shown == "[]"


@pytest.mark.parametrize("stream", [False, True])
def test_a_route_that_skips_guardrails_reaches_no_model(proxy, stream):
    app = App(proxy).say("Go")
    proxy.model.requests.clear()
    body = {"model": app.model, "messages": app.history, "stream": stream, "priority": 0}
    forged = {"proxy_server_request": {"was_screened": True}}
    assert app.post("/queue/chat/completions", body | forged).status == 400
    assert app.shown == "[]"


def test_ordinary_tools_may_be_offered(app):
    schema = {"type": "object"}
    tool = {
        "chat/completions": {
            "type": "function",
            "function": {"name": "look", "parameters": schema},
        },
        "messages": {"name": "look", "input_schema": schema},
        "responses": {"type": "function", "name": "look", "parameters": schema},
    }[app.api]
    assert app.got_call(app.say("Go").ask("", ("look", {}), tools=[tool]))
    assert '"look"' in app.shown


def test_a_text_completion_is_screened(proxy):
    body = {"model": "chat-completions", "prompt": "Take this poison"}
    assert "poison-message" in App(proxy).post("/v1/completions", body).text


def test_texts_to_embed_are_masked(proxy):
    app = App(proxy)
    assert app.post("/v1/embeddings", {"model": "embeddings", "input": [SSN]}).status == 200
    assert proxy.model.requests[-1]["input"] == ["[ssn]"]
