"""Command hooks for coding agents: Claude Code, Codex, Gemini CLI and Cursor."""

# Every run of the hook imports this module, so it imports nothing.
PROGRAM_NAMES = ("claude-code", "codex", "gemini", "cursor")
