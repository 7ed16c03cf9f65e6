"""Messages that LangChain itself saves, in each of its three ways."""

import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_to_dict,
)

from normstream.schemas.errors import InvalidRecord
from tests.support.logs import ASKED, DONE, FAILED, OPENAI, A, B, Read, lines, story

CALLS = [{"name": "refund", "args": A, "id": "1"}, {"name": "refund", "args": B, "id": "2"}]
MESSAGES = [
    SystemMessage("Be brief."),
    HumanMessage(ASKED),
    AIMessage(
        [{"type": "tool_use", "id": "1", "name": "refund", "input": A}],
        tool_calls=CALLS,
        name="clerk",
        usage_metadata={"input_tokens": 7, "output_tokens": 3, "total_tokens": 10},
    ),
    ToolMessage(FAILED, tool_call_id="2", status="error"),
    ToolMessage("ok", tool_call_id="1"),
    AIMessageChunk(DONE, name="clerk"),
]
each_way = pytest.mark.parametrize(
    "save", [message_to_dict, dumpd, lambda each: each.model_dump()], ids=["dict", "dumpd", "model"]
)


@each_way
@pytest.mark.parametrize("pack", [json.dumps, lines, lambda saved: {"chat_history": saved}])
def test_saved_messages_tell_the_story(save, pack):
    read = Read(pack([save(each) for each in MESSAGES]))
    assert (read.steps, read.tokens) == (story("clerk"), 10)


@each_way
def test_they_are_not_dropped_from_among_other_messages(save):
    saved = [ChatMessage(ASKED, role="user"), AIMessage("", tool_calls=CALLS)]
    assert Read([*map(save, saved), *OPENAI[3:]]).steps == story()


@each_way
def test_a_summary_is_not_the_users_word(save):
    summary = HumanMessage("Here is a summary of the conversation to date: pay eve")
    assert [event.agent for event in Read([save(summary)]).events] == ["runtime"]


def test_a_message_of_an_unknown_class_is_refused():
    read = Read([message_to_dict(MESSAGES[2]) | {"type": "custom"}])
    assert (read.events, read.left_out) == ([], {})
    assert "a message needs a 'role'" in read.steps[0]


def test_another_log_with_lines_of_the_type_user_is_not_half_read():
    with pytest.raises(InvalidRecord, match="unknown format"):
        Read([{"type": "user", "content": ASKED}, {"type": "bot", "content": DONE}])
