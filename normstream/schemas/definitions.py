"""Names of the results in which an MCP server describes itself. The engine pins what they say."""

TOOLS, INSTRUCTIONS = "tools/list", "server/instructions"
PINNED = (TOOLS, INSTRUCTIONS)  # the end of a result's `tool`, which may have a prefix
PIN_SLOT = "#pin"  # the same under every policy, so that no change of policy loses a pin
