"""Runs `mr` against the test server, through the proxy."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from proxy import ErrorResponse, Fault, Proxy, Request
from seaweedfs import ACCESS_KEY, BUCKET, REGION, SECRET_KEY

TIMEOUT_SECONDS = 120
FAULTS: list[Fault | ErrorResponse] = [ErrorResponse(503, "SlowDown"), *Fault]


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Client:
    """The `mr` binary with an environment."""

    environment: dict[str, str] = field(repr=False)

    def with_variables(self, **variables: str | None) -> "Client":
        """Sets these variables, or removes those that are `None`."""
        merged = self.environment | variables
        return Client({name: value for name, value in merged.items() if value is not None})

    def start(self, *arguments: str | Path) -> subprocess.Popen[str]:
        command = [os.environ["MR_BINARY"], *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def run_expecting(self, exit_code: int, *arguments: str | Path) -> Outcome:
        outcome = wait_for_exit(self.start(*arguments))
        assert outcome.exit_code == exit_code, outcome.stderr
        return outcome

    def run(self, *arguments: str | Path) -> str:
        """Returns the standard output of a run that must succeed."""
        return self.run_expecting(0, *arguments).stdout

    def run_failing(self, *arguments: str | Path) -> str:
        """Returns the standard error of a run that must fail."""
        return self.run_expecting(1, *arguments).stderr


def wait_for_exit(process: subprocess.Popen[str]) -> Outcome:
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    return Outcome(process.returncode, stdout, stderr)


def get_url(key: str) -> str:
    return f"s3://{BUCKET}/{key}"


def remove_headers(request: Request, *names: str) -> None:
    """Removes these headers, and signs `request` again with the test keys."""
    removed = {*names, "authorization", "x-amz-date", "x-amz-content-sha256"}
    headers = {name: value for name, value in request.headers.items() if name not in removed}
    url = f"http://{headers['host']}{request.target}"
    signed = AWSRequest(request.method, url, headers, request.body)
    S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(signed)
    request.headers = {name.lower(): value for name, value in signed.headers.items()}


def is_object_read(request: Request) -> bool:
    """Whether `request` is a GET of a data object, and not of a listing or a manifest."""
    return request.method == "GET" and "?" not in request.target and "/_" not in request.target


def inject_once(proxy: Proxy, fault: Fault | ErrorResponse) -> None:
    """Injects `fault` into the first attempt of each distinct request."""
    seen: dict[object, Request] = {}

    def set_fault(request: Request) -> None:
        # A read that resumes has another start, and a URL that is signed again has another date.
        range_end = request.headers.get("range", "").partition("-")[2]
        target = request.target.partition("X-Amz-")[0]
        if seen.setdefault((request.method, target, range_end), request) is request:
            request.fault = fault

    proxy.before_forwarding = set_fault
