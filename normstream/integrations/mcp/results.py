"""Normalisation of a tool's response: the policy sees all that a model might be given."""

import json
from base64 import b64decode
from contextlib import suppress
from itertools import islice
from typing import Any

from normstream.integrations.mcp.messages import INTERNAL_ERROR, Message, part
from normstream.schemas.decision import Masked
from normstream.schemas.json_values import bytes_to_text
from normstream.text.decoding import parse_json

_PROTOCOL = frozenset({"content", "structuredContent", "isError", "resultType", "_meta"})


def outcome_of(response: Message) -> tuple[Any, str | None]:
    """The content and the error."""
    result, error = response.get("result"), None
    if response.get("error") is not None:
        error = str(part(response, "error").get("message") or response["error"])
        if result is None:
            return part(response, "error").get("data"), error
    if not isinstance(result, dict):
        return result, error
    text = "\n".join(map(_text, _blocks(result)))
    if result.get("isError"):
        error = error or text or "failed"
    return _merged(text, _data(result)), error


def with_outcome(response: Message, masked: Masked) -> Message:
    """The response whose outcome is the masked one. Raises if it can't be made."""
    content, error = outcome_of(response)
    result, new = response.get("result"), dict(response)
    new_content, new_error = masked.get("content", content), masked.get("error", error)
    if response.get("error") is not None:
        code = part(response, "error").get("code", INTERNAL_ERROR)
        new["error"] = {"code": code, "message": new_error}
        if result is None:
            new["error"] |= {} if content is None else {"data": new_content}
            return new
    elif isinstance(result, dict) and content == error and len(masked) == 1:
        # The text is both the content and the error, and a norm has masked only one of them.
        new_content = new_error = masked.get("content", new_error)
    new["result"] = _result(result, new_content) if isinstance(result, dict) else new_content
    made_content, made_error = outcome_of(new)
    # Compared as data, since JSON in a text may be spaced differently.
    pairs = (made_content, new_content), (made_error, new_error)
    if any(parse_json(made) != parse_json(wanted) for made, wanted in pairs):
        raise ValueError("the response has no masked form")
    return new


def _blocks(result: Message) -> list[Any]:
    blocks = result.get("content") or []
    return blocks if isinstance(blocks, list) else [blocks]


def _data(result: Message) -> Any:
    data = result.get("structuredContent")
    if data == {"content": result.get("content") or []}:  # a second copy, images included
        data = None
    if not _PROTOCOL.issuperset(result):
        others = {key: value for key, value in result.items() if key not in _PROTOCOL}
        data = others if data is None else {"structuredContent": data, **others}
    return data


def _result(result: Message, content: Any) -> Message:
    blocks, old_data = _blocks(result), _data(result)
    text, data = _split("\n".join(map(_text, blocks)), old_data, content)
    new = {key: value for key, value in result.items() if key in _PROTOCOL}
    if blocks:
        new["content"] = _with_text(blocks, text)
    if result.keys() - new.keys():
        new |= data
    elif old_data is not None:
        new["structuredContent"] = data
    if result.get("structuredContent") == {"content": blocks}:
        new["structuredContent"] = {"content": new["content"]}
    return new


def _with_text(blocks: list[Any], text: str) -> list[Any]:
    """Each block gets its own lines. If the mask took some away, the text becomes one block."""
    texts, lines = list(map(_text, blocks)), iter(text.split("\n"))
    if text.count("\n") != "\n".join(texts).count("\n"):
        return [{"type": "text", "text": text}]
    new_texts = ("\n".join(islice(lines, old.count("\n") + 1)) for old in texts)
    return [
        block if new == old else _block_with(block, new)
        for block, old, new in zip(blocks, texts, new_texts, strict=True)
    ]


def _block_with(block: Any, text: str) -> Any:
    if "text" in (resource := part(block, "resource")):
        return block | {"resource": resource | {"text": text}}
    return block | {"text": text} if "text" in part(block) else {"type": "text", "text": text}


def _split(text: str, data: Any, content: Any) -> tuple[str, Any]:
    """The reverse of `_merged`: the text and the data, in the forms that they had, of a content."""
    if data is None:
        return content, None
    if data in ({"result": text}, {"content": text}):
        return content, dict.fromkeys(data, content)
    with suppress(ValueError, RecursionError):
        if (said := json.loads(text)) == data or {"result": said} == data:
            new = json.loads(content) if isinstance(said, dict | list) else content
            return json.dumps(new, ensure_ascii=False), new if said == data else {"result": new}
    if not text:
        return "", content
    if isinstance(content, list):
        return content[1], content[0]
    return content["text"], {key: value for key, value in content.items() if key != "text"}


def _text(block: Any) -> str:
    fields = part(block, "resource") or part(block)
    if isinstance(text := fields.get("text"), str):
        return text
    kind = str(fields.get("mimeType", "binary"))
    is_media = "blob" in fields and kind.startswith(("image/", "audio/", "video/"))
    if is_media or fields.get("type") in ("image", "audio"):
        return f"[{kind}]"
    with suppress(KeyError, TypeError, ValueError):  # any file can be fetched as a blob
        return bytes_to_text(b64decode(fields["blob"]))
    return json.dumps(block, ensure_ascii=False)


def _merged(text: str, data: Any) -> Any:
    """Servers mostly say the same in both, and wrap a plain value under one of two keys."""
    if data in (None, {"result": text}, {"content": text}):
        return text
    with suppress(ValueError, RecursionError):
        if (said := json.loads(text)) == data or {"result": said} == data:
            # As text, rules can both search it and read its fields.
            return json.dumps(said, ensure_ascii=False) if isinstance(said, dict | list) else said
    if not text:
        return data
    return {**data, "text": text} if part(data) and "text" not in data else [data, text]
