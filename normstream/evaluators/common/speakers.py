"""Addressee detection: whom a message is for, when it names no recipient."""

from normstream.evaluators.norm import State


def addressee(sender: str, to: str | None, state: State) -> str | None:
    """Whom a message is for. In a group chat, that is whoever else spoke last."""
    if to is not None:
        return to if to != sender else None
    speakers: list[str] = state.get("speakers", [])
    for name in speakers:
        if name != sender:
            return name
    return None


def note_speaker(sender: str, state: State) -> None:
    speakers = state.get("speakers")
    if not speakers:
        state["speakers"] = [sender]
    elif speakers[0] != sender:
        state["speakers"] = [sender, speakers[0]]
