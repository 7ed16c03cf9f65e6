"""`normstream audit submit`, `status`, `logs` and `stop`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from normstream.cli.options import archive as archiving
from normstream.cli.options.common import setting
from normstream.cli.output.terminal import say

if TYPE_CHECKING:
    from normstream.audit.sagemaker import Job, Status

_region_option = click.option("--region", help="By default, that of your AWS settings.")
_wait_option = click.option("--wait", is_flag=True, help="Until the job ends.")


@click.command()
@archiving.archive_argument
@click.option("--output", required=True, metavar="S3_URL", help="Gets a folder for each job.")
@setting("--role", required=True, metavar="ARN", help="The job's execution role.")
@click.option("--policy", metavar="NEW_POLICY", help="Backtest this too.")
@click.option("--instance-type", default="ml.t3.medium", show_default=True)
@click.option("--instance-count", type=click.IntRange(1, 100), default=1, show_default=True)
@click.option("--volume-gb", type=click.IntRange(1, 16384), default=30, show_default=True)
@click.option("--max-seconds", type=click.IntRange(1), default=6 * 3600, show_default=True)
@archiving.kms_option
@click.option("--volume-kms-key", metavar="KEY", help="Encrypt the instances' disks with this key.")
@click.option("--subnet", "subnets", multiple=True, metavar="ID")
@click.option("--security-group", "security_groups", multiple=True, metavar="ID")
@click.option("--image", metavar="URI", help="One with Python 3.11 or later.")
@click.option("--wheels", metavar="FOLDER", help="Install from these, with no package index.")
@click.option("--require", "requirements", multiple=True, help="A package that your norms need.")
@click.option("--run-models", is_flag=True, help="Ask models and judges what they were not asked.")
@archiving.replays_option
@archiving.anchor_option
@archiving.gaps_option
@_region_option
@_wait_option
def submit(archive: str, output: str, wait: bool, **options: Any) -> None:
    """Verify, report and backtest as a SageMaker Processing job. Prints the job's name."""
    from normstream.audit import sagemaker

    job = sagemaker.submit(archive, output, **options)
    click.echo(job.name)
    if wait:
        _report_status(job.wait())


@click.command()
@click.argument("name")
@_region_option
@_wait_option
def status(name: str, region: str | None, wait: bool) -> None:
    """Say how a job stands. Exits 1 if it failed or was stopped."""
    job = _job(name, region)
    _report_status(job.wait() if wait else job.status())


@click.command()
@click.argument("name")
@_region_option
def logs(name: str, region: str | None) -> None:
    """Print what a job has logged."""
    for message in _job(name, region).logs():
        say(*message.splitlines())


@click.command()
@click.argument("name")
@_region_option
def stop(name: str, region: str | None) -> None:
    """Stop a job."""
    _job(name, region).stop()
    say(f"Stopping {name}.")


def _job(name: str, region: str | None) -> "Job":
    from normstream.audit.sagemaker import Job  # boto3 is slow to import

    return Job(name, region)


def _report_status(job: "Status") -> None:
    say(f"{job.name}: {job.state}", *(job.reason or "").splitlines())
    if job.state == "Completed":
        say(f"The report is {job.output}/report.html")
    sys.exit(1 if job.state in ("Failed", "Stopped") else 0)


COMMANDS = [submit, status, logs, stop]
