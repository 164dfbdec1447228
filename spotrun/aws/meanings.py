"""What AWS's errors mean, and what the user can do about them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError

from spotrun.errors import CloudError
from spotrun.ledger.store import AWS_ERRORS, error_code

RefusalKind = Literal["capacity", "unsupported", "quota", "not yet", "fatal"]

_REFUSALS: dict[str, RefusalKind] = {
    "InsufficientInstanceCapacity": "capacity",
    "InsufficientFreeAddressesInSubnet": "capacity",
    "SpotMaxPriceTooLow": "capacity",
    "Unsupported": "unsupported",
    "MaxSpotInstanceCountExceeded": "quota",
    "VcpuLimitExceeded": "quota",
    "InstanceLimitExceeded": "quota",
    "RequestLimitExceeded": "not yet",
    "InvalidGroup.NotFound": "not yet",
}
_SIGN_IN = "Sign in again (`aws sso login` or `aws configure`), and check this machine's clock."
_PERMISSIONS = "Give these credentials the permissions listed in docs/aws.md."
_QUOTA = (
    "New accounts have a GPU quota of 0 vCPUs. Ask for more in the Service Quotas console, under "
    'Amazon EC2: "All G and VT Spot Instance Requests", or its P, Standard or On-Demand twin.'
)
_FIXES = {
    "AuthFailure": _SIGN_IN,
    "ExpiredToken": _SIGN_IN,
    "InvalidClientTokenId": _SIGN_IN,
    "RequestExpired": _SIGN_IN,
    "SignatureDoesNotMatch": _SIGN_IN,
    "AccessDenied": _PERMISSIONS,
    "UnauthorizedOperation": _PERMISSIONS,
    "MaxSpotInstanceCountExceeded": _QUOTA,
    "VcpuLimitExceeded": _QUOTA,
    "PendingVerification": "AWS is reviewing this account's first use of the region. Try later.",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": (
        "Have an administrator run "
        "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`."
    ),
}


def refusal(error: ClientError) -> RefusalKind | None:
    """Why RunInstances made no instance, or None if it may have made one."""
    code = error_code(error)
    if code == "InvalidParameterValue" and "iaminstanceprofile" in str(error).lower():
        return "not yet"  # a new instance profile takes a while to reach EC2
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    return _REFUSALS.get(code, "fatal" if status < 500 else None)


def explain(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "No AWS credentials were found. Run `aws configure`, or try it with --sandbox."
    if isinstance(error, ClientError):
        code, message = error_code(error), error.response.get("Error", {}).get("Message", "")
        said = f"AWS refused {error.operation_name} with {code}: {message.rstrip('.')}."
        return f"{said} {_FIXES.get(code, '')}".strip()
    if isinstance(error, EndpointConnectionError) and "//127.0.0.1:" in str(error):
        return f'{error}. If that is the sandbox, start it: eval "$(spotrun sandbox env)"'
    return f"Cannot use AWS: {str(error).rstrip('.')}. Check the network and your AWS settings."


@contextmanager
def as_cloud_errors() -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise CloudError(explain(error)) from error
