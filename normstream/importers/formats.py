"""Format registry and detection."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, tee
from typing import IO, Any, NamedTuple

from normstream.client.event_files import events_in, read_lines
from normstream.client.replay import Item
from normstream.importers import (
    agentcontract,
    agentdojo,
    autogen,
    chats,
    langfuse,
    langsmith,
    native,
    traces,
)
from normstream.importers.documents import (
    MAX_DOCUMENT,
    TOO_DEEP,
    Document,
    documents_by_line,
    is_json_lines,
    spread_documents,
)
from normstream.importers.transcript import Source
from normstream.schemas.errors import InvalidRecord

_DOCUMENTS_SAMPLED = 1000


class Format(NamedTuple):
    recognises: Callable[[Any], bool]
    read: Callable[[Iterable[Document], Source], Iterator[Item]]


def _run_trees(find: traces.Finder) -> Format:
    return Format(partial(traces.recognises, find=find), partial(traces.read, find=find))


_EVENTS = Format(native.recognises, native.read)
_CHAT = Format(chats.recognises, chats.CHAT.read)
_TRACES = Format(traces.recognises, traces.read)
# In the order in which they are tried. Those that share a reader may be mixed in one file.
FORMATS = {
    "events": _EVENTS,
    "agentdojo": Format(agentdojo.recognises, agentdojo.read),
    "langsmith": _run_trees(langsmith.spans_in),
    "langfuse": _run_trees(langfuse.spans_in),
    "autogen": Format(autogen.recognises, autogen.AUTOGEN.read),
    "openai": _CHAT,
    "anthropic": _CHAT,
    "langchain": _CHAT,
    "otel-genai": _TRACES,
    "openinference": _TRACES,
    "agentcontract": Format(agentcontract.recognises, agentcontract.read),
}
_KNOWN = (
    "the known formats are normstream events, OpenAI, Anthropic and LangChain messages, "
    "AutoGen transcripts, AgentDojo runs, AgentContract run logs, and OpenTelemetry GenAI, "
    "OpenInference, LangSmith and Langfuse traces, as JSON or JSON Lines "
    f"(--format {'|'.join(FORMATS)})"
)


def read_log(text: IO[str], source: Source, format: str | None = None) -> Iterator[Item]:
    """Events, and a refusal for each piece that makes none. Raises InvalidRecord for the file."""
    by_line, lines = is_json_lines(read_lines(text, source.name, MAX_DOCUMENT))
    chosen = FORMATS[format] if format else None
    if by_line:
        lines, ahead = tee(lines)
        chosen, sample = _detect(documents_by_line(ahead), source, chosen)
        del ahead  # otherwise `tee` would buffer every line
        if chosen is _EVENTS and any(native.is_event(document.value) for document in sample):
            return events_in(lines, source.name)
        return _read(chosen, documents_by_line(lines), source)
    documents = spread_documents(lines, source.name)
    chosen, sample = _detect(documents, source, chosen)
    return _read(chosen, chain(sample, documents), source) if sample else iter(())


def _detect(
    documents: Iterator[Document], source: Source, chosen: Format | None
) -> tuple[Format, list[Document]]:
    """The format of the first document that has one, and the documents read to find it."""
    sample = []
    for document in islice(documents, _DOCUMENTS_SAMPLED):
        sample.append(document)
        for format in [chosen] if chosen else FORMATS.values():
            with suppress(RecursionError):
                if format.recognises(document.value):
                    return format, sample
    if chosen or not sample:
        return chosen or _EVENTS, sample
    if fault := next((f"{d.line}: {d.fault}" for d in sample if d.fault), None):
        raise InvalidRecord(f"{source.name}:{fault}; {_KNOWN}")
    raise InvalidRecord(f"{source.name} is in an unknown format; {_KNOWN}")


def _read(format: Format, documents: Iterable[Document], source: Source) -> Iterator[Item]:
    refusals: list[Item] = []

    def valid() -> Iterator[Document]:
        for document in documents:
            if document.fault is None:
                yield document
            else:
                refusals.append(source.refuse(document.line, document.fault))

    found = False
    try:
        for item in format.read(valid(), source):
            yield from refusals
            refusals.clear()
            found = True
            yield item
    except RecursionError:
        raise InvalidRecord(f"{source.name} is {TOO_DEEP}") from None
    yield from refusals
    if not found and not refusals:
        raise InvalidRecord(f"{source.name} has no messages or tool calls; {_KNOWN}")
