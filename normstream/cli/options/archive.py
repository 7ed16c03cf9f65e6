"""Options that the archive's and the audit's commands share."""

import time
from datetime import UTC, datetime
from typing import Any

import click

from normstream.cli.options.common import setting
from normstream.schemas.settings import parse_duration

archive_argument = click.argument("archive", metavar="ARCHIVE")
anchor_option = setting(
    "--anchor",
    metavar="PLACE",
    help="A folder, S3 prefix or .json file outside the archive, for the head of its chain. "
    "By default, ~/.local/state/normstream/anchors.",
)
kms_option = setting("--kms-key", metavar="KEY", help="Encrypt what goes to S3 with this KMS key.")
gaps_option = click.option(
    "--accept-gaps", is_flag=True, help="Pass though the log dropped records before they were read."
)
replays_option = click.option("--replays", is_flag=True, help="Take in replayed events too.")


class Time(click.ParamType):
    """Seconds since the epoch."""

    name = "time"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if isinstance(value, float):
            return value
        try:
            return time.time() - parse_duration(value)
        except ValueError:
            pass
        try:
            moment = datetime.fromisoformat(value.strip())
        except ValueError:
            self.fail(f"{value!r} is not a time; write 2027-01-31, 2027-01-31T09:30Z or an age, 7d")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


since_option = click.option(
    "--since", type=Time(), default=0.0, help="A date or time, in UTC unless it says; or an age."
)
until_option = click.option(
    "--until", type=Time(), default=float("inf"), help="The same. This moment is left out."
)
