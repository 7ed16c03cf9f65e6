"""The entry point of the `normstream` command."""

import os
import sys

from normstream.integrations.coding_agents import PROGRAM_NAMES


def main() -> None:
    # A hook runs before every tool call, and has no time to import the command line.
    match sys.argv[1:]:
        case ["hook", program, *rest] if program in PROGRAM_NAMES and not {"-h", "--help"} & {
            *rest
        }:
            from normstream.integrations.coding_agents.shim import run

            os._exit(run(program, rest))  # its output is flushed, and cleaning up takes time
    from normstream.cli import main as command_line

    command_line(prog_name="normstream")


if __name__ == "__main__":
    main()
