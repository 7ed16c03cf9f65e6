"""Text extraction: the content, outgoing text and links of an event, as `flow` reads them."""

from collections.abc import Iterator
from typing import Any

import yaml

from normstream.evaluators.norms.flow.links import Link, links_in
from normstream.evaluators.norms.flow.provenance import texts_in
from normstream.evaluators.norms.flow.tokens import scalar_text
from normstream.evaluators.rules.fields import leaves, repeats_a_key
from normstream.evaluators.step import Step
from normstream.policy.yaml_values import YamlMistake, read_yaml
from normstream.text.decoding import parse_container


def content_of(step: Step) -> Any:
    """The content as parsed JSON, or as text if parsing would drop the value of a repeated key."""
    parsed = isinstance(step.data, dict | list | str) and not repeats_a_key(step)
    return step.data if parsed else step.event.content


def links_of(step: Step, values: list[Any]) -> list[Link]:
    """`check`, `commit` and other `flow` norms mostly ask about the same texts."""
    found: dict[tuple[str, ...], list[Link]] = step.memo.setdefault("flow.links", {})
    if (texts := tuple(texts_in(values))) not in found:
        found[texts] = links_in(texts)
    return found[texts]


def outgoing_text(value: Any) -> str:
    """All values joined, so that a secret split over several is found, and then the keys."""
    parts = [*map(scalar_text, leaves(value)), *_keys(value)]
    inside = [text for part in parts if parse_container(part) for text in texts_in(part)]
    return "\n".join([*parts, *inside])


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _keys(item)


def read_as_yaml(step: Step) -> Step:
    try:
        content = read_yaml(step.text.encode())
    except (YamlMistake, yaml.YAMLError):
        return step
    return Step(step.event.model_copy(update={"content": content}), step.now)
