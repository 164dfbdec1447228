"""What AWS's errors mean, and what the user can do about them."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from botocore import exceptions
from botocore.exceptions import ClientError

from spotrun.errors import CloudError
from spotrun.ledger.folder import FolderError
from spotrun.ledger.s3 import AWS_ERRORS, error_code, stamped_at

_T = TypeVar("_T")

RefusalKind = Literal[
    "capacity", "price", "unsupported", "subnet", "quota", "storage", "throttled", "not yet",
    "barred", "region", "account", "unanswered", "outage", "repriced",
]  # fmt: skip

SIGN_IN_CODES = (
    "AuthFailure", "ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId",
    "InvalidClientTokenId", "InvalidSignatureException", "InvalidToken", "RequestExpired",
    "RequestTimeTooSkewed", "SignatureDoesNotMatch", "TokenRefreshRequired",
    "UnrecognizedClientException",
)  # fmt: skip
DENIED_CODES = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403")
NO_SPOT_ROLE = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
INSTALL_CRT = "pip install 'boto3[crt]'"
CLOCK_TOLERANCE_S = 270  # AWS refuses a signature that is five minutes off

_JUST_CREATED_S = 20
_SIGN_IN_ERRORS = (
    exceptions.CredentialRetrievalError,
    exceptions.PartialCredentialsError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    getattr(exceptions, "LoginError", exceptions.SSOError),  # for `aws login`, in newer botocore
)
_SIGN_IN = "Sign in again, with `aws login`, `aws sso login` or `aws configure`."
_PERMISSIONS = "`spotrun policy` prints the permissions that these credentials need."
_QUOTA = "Other instances count against this quota, and so do those that have just ended."
# These errors are recognised only by their code and a part of their message together.
_NEW_PROFILE = "InvalidParameterValue", "iaminstanceprofile"
_EMPTY_PROFILE = "InvalidParameterValue", "has no associated iam roles"
_FREE_PLAN = "InvalidParameterCombination", "free tier"
_ORGANISATION = "UnauthorizedOperation", "service control policy"

# By code, or by code and a word of the message: what it means for a launch, and the advice.
_MEANINGS: dict[str | tuple[str, str], tuple[RefusalKind, str]] = {
    **dict.fromkeys(SIGN_IN_CODES, ("not yet", _SIGN_IN)),
    **dict.fromkeys(DENIED_CODES, ("region", _PERMISSIONS)),
    "InsufficientInstanceCapacity": ("capacity", ""),
    "InsufficientCapacity": ("capacity", ""),
    "UnfulfillableCapacity": ("capacity", ""),
    "SpotMaxPriceTooLow": ("price", ""),
    "Unsupported": ("unsupported", "Add to `fleet.regions`, or allow other instance types."),
    "InsufficientFreeAddressesInSubnet": ("subnet", "Add a larger one to `fleet.subnets`."),
    "MaxSpotInstanceCountExceeded": ("quota", _QUOTA),
    "VcpuLimitExceeded": ("quota", _QUOTA),
    "VolumeLimitExceeded": (
        "storage",
        "Lower `fleet.disk`, run `spotrun gc`, or raise the gp3 quota in Service Quotas.",
    ),
    "RequestLimitExceeded": ("throttled", ""),
    "RequestResourceCountExceeded": ("throttled", ""),
    _ORGANISATION: (
        "barred",
        "Ask your organisation which `fleet.regions`, `instance_types` and `tags` it allows.",
    ),
    "InstanceLimitExceeded": ("not yet", "Instances that have just ended count for a while."),
    "InvalidGroup.NotFound": ("not yet", "A new security group takes a while to reach EC2."),
    _NEW_PROFILE: ("not yet", "A new instance profile takes a while to reach EC2."),
    _EMPTY_PROFILE: ("not yet", "A new instance profile's role takes a while to reach EC2."),
    "PendingVerification": (
        "region",
        "AWS is reviewing this account's first use of the region, which takes minutes and at "
        "worst 4 hours. Try again after its email, or add to `fleet.regions`.",
    ),
    "VPCIdNotSpecified": ("region", "The region has no default VPC. Set `fleet.subnets`."),
    "InvalidBlockDeviceMapping": ("region", "Give `fleet.disk` at least the image's size."),
    "OptInRequired": (
        "account",
        "The account is not activated yet, or has not subscribed to `fleet.image`. Finish signing "
        "up in the AWS console, which can take a day.",
    ),
    "Blocked": ("account", "AWS has blocked this account. Open a case with AWS Support."),
    _FREE_PLAN: (
        "account",
        "An account on the free plan cannot rent these. Upgrade it in the Billing console.",
    ),
    NO_SPOT_ROLE: (
        "account",
        "Have an administrator run "
        "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
    ),
}
_DISK_KEY = "let the role AWSServiceRoleForEC2Spot use the account's default KMS key for EBS"
_EARLY_ENDS = {
    "Client.VolumeLimitExceeded": "the quota of gp3 storage is used up; lower `fleet.disk`",
    "Client.InvalidSnapshot.NotFound": "its image has lost its snapshot; change `fleet.image`",
    "Client.InternalError": f"its disk may not have been encrypted; {_DISK_KEY}",
    "Client.InvalidKMSKey.InvalidState": f"its disk could not be encrypted; {_DISK_KEY}",
    "Server.InternalError": "EC2 had a fault of its own",
}


def refusal(error: ClientError) -> RefusalKind | None:
    """Why RunInstances made no instance, or None if it may have made one."""
    if meaning := _meaning(error):
        return meaning[0]
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    return "region" if status < 500 and not error_code(error).startswith("Idempotent") else None


def explain_early_end(reason: str) -> str:
    advice = _EARLY_ENDS.get(reason, "`spotrun logs` may show why")
    return f"it ended early ({reason or 'for no stated reason'}); {advice}"


def explain(error: Exception) -> str:
    text = str(error).rstrip(".")
    if isinstance(error, exceptions.NoCredentialsError):
        return "No AWS credentials were found. Run `aws configure`, or add --sandbox or --local."
    if isinstance(error, exceptions.ProfileNotFound):
        return f"{text}. `aws configure list-profiles` lists the ones there are."
    if isinstance(error, exceptions.MissingDependencyException):
        return f"This way of signing in needs another package. Run `{INSTALL_CRT}`."
    if isinstance(error, _SIGN_IN_ERRORS):
        return f"{text}. {_SIGN_IN}"
    if isinstance(error, ClientError):
        message = error.response.get("Error", {}).get("Message") or "no reason given"
        message = message.partition(" Encoded authorization failure")[0].rstrip(". ")
        refused = f"AWS refused {error.operation_name} with {error_code(error)}: {message}."
        if is_the_clocks_fault(error):
            return f"{refused} {describe_clock(clock_error_s(error.response))} Run `{clock_fix()}`."
        meaning = _meaning(error)
        return f"{refused} {meaning[1]}".strip() if meaning else refused
    if isinstance(error, exceptions.EndpointConnectionError) and "//127.0.0.1:" in text:
        return f'{text}. If that is the sandbox, start it: eval "$(spotrun sandbox env)"'
    return f"Cannot use AWS: {text}. Check the network and your AWS settings."


def clock_error_s(reply: Mapping[str, Any]) -> float:
    """How far this machine's clock is ahead of the one that stamped a fresh reply."""
    return time.time() - (stamped_at(reply) or time.time())


def is_the_clocks_fault(error: Exception) -> bool:
    return (
        isinstance(error, ClientError)
        and error_code(error) in (*SIGN_IN_CODES, "403")
        and abs(clock_error_s(error.response)) > CLOCK_TOLERANCE_S
    )


def describe_clock(error_s: float) -> str:
    side = "ahead of" if error_s > 0 else "behind"
    return f"This machine's clock is {abs(error_s) / 60:.0f} minutes {side} AWS's."


def clock_fix() -> str:
    by_platform = {"darwin": "sudo sntp -sS time.apple.com", "win32": "w32tm /resync"}
    return by_platform.get(sys.platform, "sudo timedatectl set-ntp true")


@contextmanager
def unless(*codes: str) -> Iterator[None]:
    """Works like `contextlib.suppress`, for the AWS errors that have these codes."""
    try:
        yield
    except ClientError as error:
        if error_code(error) not in codes:
            raise


def once_visible(call: Callable[[], _T], *codes: str) -> _T:
    """Retries a call on these errors, for as long as a new resource can stay invisible."""
    give_up_at = time.monotonic() + _JUST_CREATED_S
    while time.monotonic() < give_up_at:
        with unless(*codes):
            return call()
        time.sleep(1)
    return call()


@contextmanager
def as_cloud_errors() -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise CloudError(explain(error)) from error
    except FolderError as error:
        raise CloudError(f"{error} SPOTRUN_HOME says where --local keeps sweeps.") from error


def _meaning(error: ClientError) -> tuple[RefusalKind, str] | None:
    for code, word in (_NEW_PROFILE, _EMPTY_PROFILE, _FREE_PLAN, _ORGANISATION):
        if error_code(error) == code and word in str(error).lower():
            return _MEANINGS[code, word]
    return _MEANINGS.get(error_code(error))
