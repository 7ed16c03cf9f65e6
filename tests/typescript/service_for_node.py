"""A test fixture for Node: the real service, and an operator who takes orders on stdin.

It prints the service's address and tokens. Then each line `[METHOD, ARGUMENT...]` calls that method
of the operator, and gets one line back.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from normstream import Operator
from tests.support.service import new_token, service_on_thread


def main(policy):
    with TemporaryDirectory() as folder:
        where = {"log": Path(folder, "gate.db")}
        with service_on_thread(policy, where["log"]) as url, Operator(**where) as operator:
            tokens = {"token": new_token(where), "narrow": new_token(where, agents=["support"])}
            print(json.dumps({"url": url} | tokens), flush=True)
            for method, *arguments in map(json.loads, sys.stdin):
                answer = getattr(operator, method)(*arguments)
                ids = [each.id for each in answer] if method == "approvals" else None
                print(json.dumps(ids), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
