"""A server that says what a JSON file holds at that moment, one tool to a page."""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    request, said = json.loads(line), json.loads(Path(sys.argv[1]).read_text())
    method, params = request.get("method"), request.get("params", {})
    answer = {"result": {}}
    if method == "initialize":
        answer["result"] = {"capabilities": {"tools": {}}, "instructions": said["instructions"]}
    elif method == "tools/list" and said["tools"] is None:
        answer = {"error": {"code": -32603, "message": "busy"}}
    elif method == "tools/list":
        page = int(params.get("cursor", 0))
        more = {"nextCursor": str(page + 1)} if page + 1 < len(said["tools"]) else {}
        answer["result"] = {"tools": said["tools"][page : page + 1], **more}
    elif method == "tools/call":
        answer["result"] = {"content": [{"type": "text", "text": "ran"}]}
    elif method == "catalog/announce":
        print('{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}', flush=True)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
