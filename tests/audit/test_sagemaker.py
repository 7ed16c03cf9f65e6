import os
import subprocess
import sys
import tomllib
import venv
import zipfile
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

import boto3
import botocore.session
import pytest
from botocore.stub import Stubber
from botocore.validate import ParamValidator
from click.testing import CliRunner
from moto import mock_aws
from packaging.requirements import Requirement

from normstream.audit import report, sagemaker
from normstream.cli import main
from normstream.schemas.errors import NormstreamError
from normstream.schemas.json_values import decode, encode
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.segment import Segment
from normstream.sinks.archive.stores import open_store
from normstream.sinks.archive.writer import Writer
from tests.support.archives import REFUNDS, policy
from tests.support.processes import Process
from tests.support.shared import ROOT

ROLE = "arn:aws:iam::123456789012:role/audit"
KMS = "arn:aws:kms:us-east-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"


@pytest.fixture
def requests(monkeypatch):
    """Every CreateProcessingJob request, checked against botocore's model."""
    seen, model = [], botocore.session.get_session().get_service_model("sagemaker")
    shape, real = model.operation_model("CreateProcessingJob").input_shape, sagemaker.Job._client

    def note(params, **_):
        assert not ParamValidator().validate(params, shape).has_errors()
        assert (
            len(params["ProcessingJobName"]) <= shape.members["ProcessingJobName"].metadata["max"]
        )
        seen.append(params)

    def client(job):
        made = real(job)
        made.meta.events.register("provide-client-params.sagemaker.CreateProcessingJob", note)
        return made

    monkeypatch.setattr(sagemaker.Job, "_client", client)
    return seen


@pytest.fixture
def aws(open_log):
    """An archive in moto's S3."""
    log = open_log()
    log.refund(75)
    with mock_aws():
        boto3.client("s3").create_bucket(Bucket="records")
        yield log.write("s3://records/archive")


def audit(*args):
    return CliRunner().invoke(main, ["audit", *args])


def test_a_request_has_an_entry_point_a_unique_name_and_the_options(aws, requests):
    flags = ["--output", "s3://records/audits", "--role", ROLE, "--instance-count", "3"]
    flags += ["--instance-type", "ml.c5.xlarge", "--kms-key", KMS, "--volume-kms-key", KMS]
    flags += ["--subnet", "subnet-1", "--subnet", "subnet-2", "--security-group", "sg-1"]
    names = [audit("submit", aws, *flags).output.strip() for _ in range(2)]
    assert names == [request["ProcessingJobName"] for request in requests] != names[::-1]
    request = requests[0]
    entry = request["AppSpecification"]["ContainerEntrypoint"][1]
    code = request["ProcessingInputs"][0]["S3Input"]
    assert entry == f"{code['LocalPath']}/entry.py"
    key = f"{code['S3Uri']}entry.py".removeprefix("s3://records/")
    assert boto3.client("s3").head_object(Bucket="records", Key=key)["SSEKMSKeyId"] == KMS
    assert request["ProcessingResources"]["ClusterConfig"] == {
        "InstanceCount": 3,
        "InstanceType": "ml.c5.xlarge",
        "VolumeSizeInGB": 30,
        "VolumeKmsKeyId": KMS,
    }
    assert request["ProcessingOutputConfig"]["KmsKeyId"] == KMS
    assert request["NetworkConfig"]["VpcConfig"]["Subnets"] == ["subnet-1", "subnet-2"]
    status = audit("status", names[0], "--wait")
    assert status.exit_code == 0
    assert f"s3://records/audits/{names[0]}/output/report.html" in status.output


def test_logs_a_failures_reason_and_stopping(aws, monkeypatch):
    job = sagemaker.submit(aws, "s3://records/audits", role=ROLE)
    assert list(job.logs()) == []
    logs, where = boto3.client("logs"), {"logGroupName": sagemaker.LOG_GROUP}
    logs.create_log_group(**where)
    now = logs.describe_log_groups()["logGroups"][0]["creationTime"]
    where["logStreamName"] = f"{job.name}/algo-1"
    logs.create_log_stream(**where)
    logs.put_log_events(logEvents=[{"timestamp": now, "message": "ours \x1b[2J"}], **where)
    assert audit("logs", job.name).output == "ours \\x1b[2J\n"
    assert audit("logs", "no-such-job").exit_code == 2

    client = boto3.client("sagemaker")  # moto's jobs neither fail nor stop
    described = client.describe_processing_job(ProcessingJobName=job.name)
    failed = {
        "ProcessingJobStatus": "Failed",
        "FailureReason": "exit 1",
        "ExitMessage": "not whole",
    }
    cluster = {"InstanceCount": 1, "InstanceType": "ml.m5.large", "VolumeSizeInGB": 30}
    resources = {"ProcessingResources": {"ClusterConfig": cluster}}
    monkeypatch.setattr(sagemaker.Job, "_client", lambda _: client)
    with Stubber(client) as stubbed:
        stubbed.add_response("describe_processing_job", described | failed | resources)
        stubbed.add_response("stop_processing_job", {}, {"ProcessingJobName": job.name})
        status = audit("status", job.name)
        assert (status.exit_code, status.output) == (1, f"{job.name}: Failed\nnot whole; exit 1\n")
        assert audit("stop", job.name).exit_code == 0
        stubbed.assert_no_pending_responses()


def test_a_lost_reply_and_throttling_do_not_lose_the_job(aws, monkeypatch):
    client = boto3.client("sagemaker")
    monkeypatch.setattr(sagemaker.Job, "_client", lambda _: client)
    monkeypatch.setattr(sagemaker, "_POLL_SECONDS", 0)
    with Stubber(client) as stubbed:
        stubbed.add_client_error("create_processing_job", "ResourceInUse")
        job = sagemaker.submit(aws, "s3://records/audits", role=ROLE)
        for code in ("ThrottlingException", "ThrottlingException", "AccessDeniedException"):
            stubbed.add_client_error("describe_processing_job", code)
        with pytest.raises(NormstreamError, match="AccessDenied"):
            job.wait()


def test_a_missing_profile_or_region_is_named(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "name a region" in audit("status", "job").output
    monkeypatch.setenv("AWS_PROFILE", "absent")
    failed = audit("status", "job")
    assert failed.exit_code == 2 and "(absent)" in failed.output


def test_a_job_that_could_not_work_is_not_started(aws, requests):
    for options, cause in (
        ({"output": "s3://records/archive/audits"}, "inside the archive"),
        ({"output": "audits"}, "s3://BUCKET"),
        ({"subnets": ["subnet-1"]}, "both subnets and security groups"),
        ({"region": "af-south-1"}, "no default image"),
        ({"anchor": "s3://records/nothing"}, "no anchor"),
        ({"policy": {"normstream": 1}}, "default"),
    ):
        with pytest.raises(NormstreamError, match=cause):
            sagemaker.submit(aws, **{"output": "s3://records/audits", "role": ROLE, **options})
    assert requests == []


def test_a_job_is_given_only_packages_that_every_install_has():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(sagemaker.NEEDS) <= {Requirement(line).name for line in project["dependencies"]}


def test_the_default_image_and_the_models_needs_have_the_tested_versions():
    pins = (ROOT / "constraints.txt").read_text().split()
    assert {f"{name}=={version}" for name, version in sagemaker.MODEL_NEEDS.items()} <= set(pins)
    assert f":{sagemaker.MODEL_NEEDS['torch']}-cpu" in sagemaker._default_image("us-east-1")


def tiny_package(name, version, needs=None):
    """The files of an installed package, or of its wheel."""
    info = f"{name}-{version}.dist-info"
    needed = f"Requires-Dist: {needs}\n" if needs else ""
    return {
        f"{name}.py": f"version = {version!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needed}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


@pytest.mark.parametrize(
    ("in_image", "seen"), [("2.13.0+cpu", "2.13.0+cpu True"), ("2.6.0+cpu", "2.13.0 False")]
)
def test_torchvision_is_visible_only_beside_its_own_torch(tmp_path, in_image, seen):
    venv.create(tmp_path / "image", symlinks=True)  # with no pip, as uv leaves one
    packages = open_store(next(tmp_path.glob("image/lib/*/site-packages")))
    for path, text in (tiny_package("torch", in_image) | tiny_package("torchvision", "1")).items():
        packages.put(path, text.encode())
    code = tmp_path / "ml/processing/input/code"
    (code / "wheels").mkdir(parents=True)
    (code / "entry.py").write_bytes((ROOT / "normstream/audit/job/entry.py").read_bytes())
    audit = "import torch, importlib.util as u\n"
    audit += "print(torch.version, bool(u.find_spec('torchvision')))"
    for archive, files in {
        "wheels/torch-2.13.0-py3-none-any.whl": tiny_package("torch", "2.13.0"),
        "wheels/models-1-py3-none-any.whl": tiny_package("models", "1", needs="torch"),
        "normstream.zip": {
            "requirements.txt": "models==1\ntorch==2.13.0\n",
            "normstream/audit/job/instance.py": audit,
        },
    }.items():
        with zipfile.ZipFile(code / archive, "w") as packed:
            for path, text in files.items():
                packed.writestr(path, text)
    command = [tmp_path / "image/bin/python", code / "entry.py"]
    assert subprocess.check_output(command, env={}, text=True).strip() == seen


def pack_wheels(folder, names):
    """Wheels of what is installed here, so that the job's pip needs no index."""
    folder.mkdir()
    waiting, packed = list(names), set()
    while waiting:
        found = metadata.distribution(waiting.pop())
        if (name := found.name.replace("-", "_")) in packed:
            continue
        packed.add(name)
        needs = map(Requirement, found.requires or ())
        waiting += (n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""}))
        with zipfile.ZipFile(folder / f"{name}-{found.version}-py3-none-any.whl", "w") as wheel:
            for file in found.files:
                # Of botocore's hundreds of services, the job uses one.
                unused = file.parts[:2] == ("botocore", "data") and file.parts[3:]
                if (
                    file.suffix != ".pyc"
                    and file.parts[0] != ".."
                    and (not unused or "s3" in file.parts)
                ):
                    wheel.writestr(str(file), file.read_binary())
    return folder


def as_partitions(logs, url):
    """One archive that holds each log as a partition."""
    writer, segment = Writer(open_store(url), logs[0].target, None), Segment({})
    writer.open()
    for number, log in enumerate(logs):
        archive = Archive(log.write())
        for part in archive.parts.values():
            for line in archive.lines(part):
                line.log_partition = number
                segment.add((part.stream, number), line)
    writer.append(segment.files(), action="segment", places=segment.places)
    return url


@pytest.fixture
def run_job(s3, bucket, tmp_path, monkeypatch):
    """Does what SageMaker would with a request, in a Python that has only pip."""
    venv.create(tmp_path / "image", symlinks=True)
    only_pip = tmp_path / "image/lib" / f"python3.{sys.version_info[1]}" / "site-packages"
    for file in metadata.distribution("pip").files:
        if len(file.parts) == 2 and file.name == "__init__.py":
            (only_pip / "pip").symlink_to(Path(file.locate()).parent)
    requests = []
    monkeypatch.setattr(sagemaker.Job, "_create", lambda _, **request: requests.append(request))

    def run(url, **options):
        sagemaker.submit(url, f"s3://{bucket}/audits", role=ROLE, **options)
        request, roots, instances = requests[-1], [], []
        count = request["ProcessingResources"]["ClusterConfig"]["InstanceCount"]
        hosts = [f"algo-{number + 1}" for number in range(count)]
        with ExitStack() as started:
            for host in hosts:
                roots.append(root := tmp_path / f"{len(requests)}-{host}")
                given = request["ProcessingInputs"][0]["S3Input"]
                source, disk = open_store(given["S3Uri"]), open_store(f"{root}{given['LocalPath']}")
                for path in source.list():
                    disk.put(path, source.get(path))
                cluster = encode({"current_host": host, "hosts": hosts})
                open_store(root).put("opt/ml/config/resourceconfig.json", cluster)
                python, entry = request["AppSpecification"]["ContainerEntrypoint"]
                env = dict.fromkeys(os.environ) | s3.env | request["Environment"]
                env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": root}
                program = Process(
                    tmp_path / "image/bin" / python, f"{root}{entry}", env=env, cwd=root
                )
                instances.append(started.enter_context(program))
            for instance in reversed(instances):
                assert instance is instances[0] or instance.wait(200) == 0, instance.output
            status = instances[0].wait(200)
            print(instances[0].output)
        return status, roots[0] / "opt/ml"

    return run


def test_the_entry_point_runs_in_a_clean_image_and_merges_its_instances(
    run_job, open_log, bucket, tmp_path
):
    logs = [open_log(policy(rules=REFUNDS["rules"])) for _ in range(3)]
    for number, log in enumerate(logs):
        log.now += number / 4  # so that the partitions' rows interleave
        for amount in (50, 200, 600 + number, 700):
            call = log.refund(amount, conversation=f"=c{number}")
        log.result(call)
    url = as_partitions(logs, f"s3://{bucket}/archive")
    new = policy(rules=[{"name": "lower", "when": {"args.amount": {"gt": 100}}, "then": "block"}])
    new["norms"] = [{"name": "shape", "use": "schema", "tool": "refund", "schema": {}}]
    unread = {"args.text": {"shell": {"program": "rm"}}, "args.link": {"url": {"scheme": "http"}}}
    new["rules"].append({"name": "parsers", "tool": "other", "when": unread, "then": "block"})
    wheels = pack_wheels(tmp_path / "wheels", sagemaker.NEEDS)
    status, root = run_job(url, policy=new, instance_count=2, wheels=wheels, run_models=True)
    assert status == 0
    merged = decode((root / "processing/output/report.json").read_bytes())
    local = decode(encode(report(url, tmp_path / "local", policy=new)))
    for found in (merged, local):
        for examples in (
            *found["examples"].values(),
            *(c["examples"] for c in found["backtest"]["changes"]),
        ):
            examples.sort(key=str)
    assert merged == local
    assert (merged["backtest"]["changed"], merged["verification"]["ok"]) == (9, True)
    for name, rows in (("findings.csv", 6), ("calls.csv", 9)):
        table = (root / "processing/output" / name).read_bytes()
        assert table == (tmp_path / "local" / name).read_bytes() and table.count(b"'=c") == rows
    assert "Verified" in (root / "processing/output/report.html").read_text()

    installed = next(root.glob("processing/work/venv/lib/*/site-packages"))

    for wheel in wheels.glob("[!b]*"):
        wheel.unlink()
    status, root = run_job(url, wheels=wheels)
    assert status == 1
    assert "pip could not install" in (root / "output/message").read_text()

    # In an image that has the packages, pip is not needed.
    next(tmp_path.glob("image/lib/*/site-packages")).joinpath("own.pth").write_text(str(installed))
    store = open_store(url)
    store.delete(next(store.list("data/")))
    status, root = run_job(url, wheels=wheels)
    assert status == 1
    assert "this file was removed" in (root / "output/message").read_text()
