"""SageMaker client: submits an audit as a Processing job, and follows it."""

import secrets
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import boto3

import normstream
from normstream.audit.job.instance import Order
from normstream.audit.verification import find_anchor
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.judges.availability import SEMANTIC_KINDS
from normstream.policy.loader import load_policy
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.json_values import encode
from normstream.sinks.archive.anchors import Anchors
from normstream.sinks.archive.errors import Denied
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.s3 import CONFIG, aws_failures
from normstream.sinks.archive.stores import Location, is_s3, open_store
from normstream.streams.policy_source import PolicySource

CODE, OUTPUT = "/opt/ml/processing/input/code", "/opt/ml/processing/output"
LOG_GROUP = "/aws/sagemaker/ProcessingJobs"
ENDED = ("Completed", "Failed", "Stopped")
# An audit needs no broker client and no command line.
NEEDS = (
    "ada-url",
    "ahocorasick-rs",
    "boto3",
    "cachetools",
    "cryptography",
    "google-re2",
    "hyperscan",
    "isal",
    "jsonschema-rs",
    "msgspec",
    "publicsuffixlist",
    "pydantic",
    "pyyaml",
    "sqlglot",
    "tree-sitter",
    "tree-sitter-bash",
    "typing-extensions",
    "tzdata",
    "xxhash",
)
# What local models need, and the versions to use if the submitter has none installed.
MODEL_NEEDS = {"sentence-transformers": "6.3.0", "torch": "2.13.0", "transformers": "5.17.0"}
# AWS's own image with that torch, and the regions that share this registry.
_IMAGE = "763104351884.dkr.ecr.{}.amazonaws.com/pytorch:2.13.0-cpu-amzn2023-sagemaker"
_IMAGE_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1", "ap-south-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-southeast-1", "ap-southeast-2"),
)
_POLL_SECONDS = 10.0
_FAILED_POLLS = 30  # in a row, after which waiting gives up


class Status(NamedTuple):
    name: str
    state: str  # SageMaker's word: InProgress, Completed, Failed, Stopping or Stopped
    reason: str | None
    output: str


class Job:
    def __init__(self, name: str, region: str | None = None) -> None:
        self.name = name
        with aws_failures("SageMaker"):
            self._session = boto3.Session(region_name=region)
        if self._session.region_name is None:
            raise NormstreamError("name a region, with --region or AWS_DEFAULT_REGION")

    def status(self) -> Status:
        with aws_failures("SageMaker"):
            job = self._client().describe_processing_job(ProcessingJobName=self.name)
        reason = "; ".join(filter(None, (job.get("ExitMessage"), job.get("FailureReason"))))
        outputs = job.get("ProcessingOutputConfig", {}).get("Outputs", ())
        output = next((each["S3Output"]["S3Uri"] for each in outputs), "")
        return Status(self.name, job["ProcessingJobStatus"], reason or None, output)

    def wait(self) -> Status:
        """Polls until the job ends, and retries after throttling and short outages."""
        failures = 0
        while True:
            try:
                status, failures = self.status(), 0
                if status.state in ENDED:
                    return status
            except Unavailable as error:
                if isinstance(error, Denied) or (failures := failures + 1) >= _FAILED_POLLS:
                    raise
            time.sleep(_POLL_SECONDS)

    def logs(self) -> Iterator[str]:
        """What its instances have printed so far."""
        self.status()  # so that a wrong name is an error, and not a job with no logs
        with aws_failures("CloudWatch Logs"):
            client = self._session.client("logs", config=CONFIG)
            pages = client.get_paginator("filter_log_events").paginate(
                logGroupName=LOG_GROUP, logStreamNamePrefix=f"{self.name}/"
            )
            try:
                yield from (event["message"] for page in pages for event in page.get("events", ()))
            except client.exceptions.ResourceNotFoundException:
                return  # no job has printed anything in this region yet

    def stop(self) -> None:
        with aws_failures("SageMaker"):
            self._client().stop_processing_job(ProcessingJobName=self.name)

    def _create(self, **request: Any) -> None:
        with aws_failures(f"SageMaker, for the job {self.name},"):
            client = self._client()
            # The name is new, so it is in use only if botocore tried again after a lost reply.
            with suppress(client.exceptions.ResourceInUse):
                client.create_processing_job(ProcessingJobName=self.name, **request)

    def _client(self) -> Any:
        return self._session.client("sagemaker", config=CONFIG)


def submit(
    location: str,
    output: str,
    *,
    role: str,
    policy: PolicySource | None = None,
    anchor: Location | None = None,
    instance_type: str = "ml.t3.medium",
    instance_count: int = 1,
    volume_gb: int = 30,
    max_seconds: int = 6 * 3600,
    kms_key: str | None = None,
    volume_kms_key: str | None = None,
    subnets: Sequence[str] = (),
    security_groups: Sequence[str] = (),
    image: str | None = None,
    region: str | None = None,
    wheels: Location | None = None,
    requirements: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    run_models: bool = False,
    replays: bool = False,
    accept_gaps: bool = False,
) -> Job:
    """Verifies and reports, and with a policy backtests. Results go to `output`/NAME/output."""
    if not (is_s3(location) and is_s3(output)):
        raise NormstreamError("a job reads and writes S3; give both places as s3://BUCKET/PREFIX")
    if bool(subnets) != bool(security_groups):
        raise NormstreamError("a job in a VPC needs both subnets and security groups")
    name = (
        f"normstream-audit-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
    )
    job = Job(name, region)
    image = image or _default_image(job._session.region_name)
    compiled = None if policy is None else CompiledPolicy(load_policy(policy))
    home = open_store(f"{output.rstrip('/')}/{name}", kms_key)
    url = open_store(location).url
    if f"{home.url}/".startswith(f"{url}/"):
        raise NormstreamError("the output would be inside the archive; name another prefix")
    anchors = Anchors(anchor, url)
    anchored = find_anchor(anchors, location)
    archive = Archive(location).require_sound()
    if anchored is None:
        raise NormstreamError(
            f"there is no anchor for this archive in {anchors.url}; give --anchor"
        )
    order = Order(
        url,
        max(archive.hashes),
        *anchored,
        f"{home.url}/shares",
        compiled.plain if compiled else None,
    )
    order.run_models, order.replays, order.accept_gaps = run_models, replays, accept_gaps
    order.kms_key = kms_key
    needs = [*_pinned(compiled if run_models else None), *requirements]
    if wheels is not None:
        if not (found := sorted(Path(wheels).glob("*.whl"))):
            raise NormstreamError(f"there are no wheels in {wheels}")
        for wheel in found:
            home.put(f"code/wheels/{wheel.name}", wheel.read_bytes())
    home.put("code/entry.py", (Path(__file__).parent / "job" / "entry.py").read_bytes())
    home.put("code/normstream.zip", _zip_package(needs))
    home.put("code/order.json", encode(order))
    cluster = {"InstanceCount": instance_count, "InstanceType": instance_type}
    cluster |= {"VolumeSizeInGB": volume_gb, **_given(VolumeKmsKeyId=volume_kms_key)}
    code = {"S3Uri": f"{home.url}/code/", "LocalPath": CODE, "S3DataType": "S3Prefix"}
    code |= {"S3InputMode": "File", "S3DataDistributionType": "FullyReplicated"}
    results = {"S3Uri": f"{home.url}/output", "LocalPath": OUTPUT, "S3UploadMode": "EndOfJob"}
    vpc = {"Subnets": list(subnets), "SecurityGroupIds": list(security_groups)}
    job._create(
        RoleArn=role,
        AppSpecification={
            "ImageUri": image,
            "ContainerEntrypoint": ["python3", f"{CODE}/entry.py"],
        },
        ProcessingResources={"ClusterConfig": cluster},
        ProcessingInputs=[{"InputName": "code", "S3Input": code}],
        ProcessingOutputConfig={
            "Outputs": [{"OutputName": "audit", "S3Output": results}],
            **_given(KmsKeyId=kms_key),
        },
        StoppingCondition={"MaxRuntimeInSeconds": max_seconds},
        Environment={"AWS_DEFAULT_REGION": job._session.region_name, **(environment or {})},
        **_given(NetworkConfig={"VpcConfig": vpc} if subnets else None),
    )
    return job


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _default_image(region: str) -> str:
    if region not in _IMAGE_REGIONS:
        raise NormstreamError(
            f"there is no default image for {region}; name one that has Python 3.11 or later"
        )
    return _IMAGE.format(region)


def _pinned(policy: CompiledPolicy | None) -> list[str]:
    """The versions that are installed here, so that the job decides as a local run would."""
    needs = list(NEEDS)
    if policy is not None:
        if not policy.asks.isdisjoint(SEMANTIC_KINDS):
            needs += MODEL_NEEDS
        if "judge" in policy.asks and policy.policy.judge is not None:
            needs.append(policy.policy.judge.provider)
    return list(map(_with_version, needs))


def _with_version(package: str) -> str:
    try:
        version = metadata.version(package).partition("+")[0]  # PyPI has no builds like +cpu
    except metadata.PackageNotFoundError:  # an extra that only the job has
        version = MODEL_NEEDS.get(package, "")
    return f"{package}=={version}" if version else package


def _zip_package(requirements: Sequence[str]) -> bytes:
    package, data = Path(normstream.__file__).parent, BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as shipped:
        shipped.writestr("requirements.txt", "".join(f"{line}\n" for line in requirements))
        for file in sorted(package.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                shipped.write(file, file.relative_to(package.parent))
    return data.getvalue()
