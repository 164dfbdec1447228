"""The bucket and the role: one of each for the account, made on first use."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import ClientError

from spotrun.aws.cloud import Cloud
from spotrun.errors import CloudError
from spotrun.ledger.store import Store, error_code
from spotrun.resources import template

ROLE = "spotrun-instance"


@contextmanager
def unless(*codes: str) -> Iterator[None]:
    """Passes over the errors that only say the work is already done."""
    try:
        yield
    except ClientError as error:
        if error_code(error) not in codes:
            raise


def find_bucket(cloud: Cloud) -> Store | None:
    name = bucket_name(cloud)
    s3 = cloud.s3(cloud.region)
    try:
        # Anyone can guess the name and take it first, and the user's code goes into it.
        found = s3.head_bucket(Bucket=name, ExpectedBucketOwner=cloud.account)
    except ClientError as error:
        if error_code(error) in ("404", "NoSuchBucket"):
            return None
        if error_code(error) != "403":
            raise
        raise CloudError(
            f"The bucket {name} cannot be read. Give these credentials s3:ListBucket on it, and "
            "check that this account owns it."
        ) from error
    region = found["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", cloud.region)
    return Store(s3 if region == cloud.region else cloud.s3(region), name)


def ensure_bucket(cloud: Cloud, region: str) -> Store:
    if bucket := find_bucket(cloud):
        return bucket
    name, s3 = bucket_name(cloud), cloud.s3(region)
    # New buckets are private and encrypted by default.
    with unless("BucketAlreadyOwnedByYou", "OperationAborted"):
        if region == "us-east-1":
            s3.create_bucket(Bucket=name)
        else:
            where = {"LocationConstraint": region}
            s3.create_bucket(Bucket=name, CreateBucketConfiguration=where)  # type: ignore[arg-type]
    s3.get_waiter("bucket_exists").wait(Bucket=name)
    with unless("OperationAborted"):
        s3.put_bucket_lifecycle_configuration(
            Bucket=name,
            LifecycleConfiguration={
                "Rules": [
                    {
                        "ID": "abort-abandoned-uploads",
                        "Status": "Enabled",
                        "Filter": {"Prefix": ""},
                        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1},
                    }
                ]
            },
        )
    return Store(s3, name)


def ensure_role(cloud: Cloud) -> None:
    iam = cloud.iam()
    with unless("NoSuchEntity"):
        if iam.get_instance_profile(InstanceProfileName=ROLE)["InstanceProfile"]["Roles"]:
            return
    # RunInstances makes this one itself when it may, and says so when it may not.
    with unless("InvalidInput", "EntityAlreadyExists", "AccessDenied"):
        iam.create_service_linked_role(AWSServiceName="spot.amazonaws.com")
    with unless("EntityAlreadyExists"):
        iam.create_role(RoleName=ROLE, AssumeRolePolicyDocument=template("instance-trust.json"))
    policy = template("instance-policy.json", bucket=bucket_name(cloud))
    iam.put_role_policy(RoleName=ROLE, PolicyName="ledger", PolicyDocument=policy)
    with unless("EntityAlreadyExists"):
        iam.create_instance_profile(InstanceProfileName=ROLE)
    # Last, so that a profile with its role shows that every step was done.
    with unless("LimitExceeded"):
        iam.add_role_to_instance_profile(InstanceProfileName=ROLE, RoleName=ROLE)


def bucket_name(cloud: Cloud) -> str:
    return f"spotrun-{cloud.account}"
