"""What must hold in the whole account: the sign-in, the permissions, the bucket and the roles."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from spotrun.agent.runtimes.docker.image_name import ecr_repository
from spotrun.aws import buckets, errors, roles
from spotrun.aws.check_log import CheckLog
from spotrun.aws.instances import BUCKET_TAG
from spotrun.aws.policies import Denial, policy, simulate
from spotrun.ledger.s3 import AWS_ERRORS
from spotrun.ledger.store import Store
from spotrun.spec.model import Fleet

_WILL_BE_CREATED = "does not exist yet. `submit` creates it."
_CANNOT_BE_CREATED = (
    "does not exist, and these credentials may not create it. An administrator can."
)

_NO_BACKSTOP = "Sweeps run all the same, but AWS will not end an instance whose own timer fails."
_OLD_PRICES = "Sweeps run all the same, but the budget uses a built-in table of prices."


@dataclass
class Account:
    """What the checks found in the account, and so what `submit` must create."""

    bucket_name: str
    profile: str
    bucket: Store | None = None
    lacks_profile: bool = False
    may_lack_spot_role: bool = False
    optional_steps: list[roles.Step] = field(default_factory=list)  # a sweep runs without them


def check_sign_in(check_log: CheckLog) -> None:
    with check_log.about("credentials"):
        identity = check_log.cloud.identity
        check_log.ok("credentials", identity.arn)
        error_s = identity.clock_error_s
        if abs(error_s) > errors.CLOCK_TOLERANCE_S:
            check_log.fail("clock", errors.describe_clock(error_s), errors.clock_fix())
        else:
            check_log.ok("clock", f"Within {abs(error_s) + 1:.0f} s of AWS's.")


class AccountChecks:
    def __init__(
        self, check_log: CheckLog, fleet: Fleet, region: str, image: str | None = None
    ) -> None:
        """`image` is the spec's `container`."""
        self._repository = ecr_repository(image)
        self._role: str | None = None  # the ARN of the instances' role, once it has been found
        self._check_log = check_log
        self._cloud = check_log.cloud
        self._fleet = fleet
        self._region = region
        bucket = fleet.bucket or buckets.default_bucket(self._cloud.account)
        profile = fleet.instance_profile or roles.own_profile(self._cloud.account, bucket)
        self._account = Account(bucket, profile)
        self._caller = self._find_caller()

    def run(self) -> Account:
        for name, check in [
            ("instance role", self._instance_role),  # first, as other fixes name the role
            ("container", self._ecr),
            ("spot role", self._spot_role),
            ("bucket", self._bucket),
            ("permissions", self._permissions),
            ("backstop role", self._backstop_role),
            ("backstop", self._backstop),
            ("on-demand prices", self._on_demand_prices),
        ]:
            if self._fleet.max_instances or name == "bucket":
                with self._check_log.about(name):
                    check(name)
        return self._account

    def _find_caller(self) -> str | None:
        arn = self._cloud.identity.arn
        if ":assumed-role/" in arn:  # such an ARN leaves out the role's path
            with suppress(*AWS_ERRORS):
                return roles.role_arn(self._cloud, arn.split("/")[1])
        return arn if ":user/" in arn else None

    def _statements(self, kind: str, *sids: str) -> list[Any]:
        account, repository = self._account, self._repository.arn if self._repository else None
        document = policy(
            kind, bucket=account.bucket_name, role=account.profile, repository=repository
        )
        statements = [each for each in document["Statement"] if each["Sid"] in sids]
        assert len(statements) == len(sids)
        return statements

    def _denials(self, principal: str | None, kind: str, *sids: str) -> list[Denial] | None:
        """Returns what these statements allow and the principal lacks, or None if unknown."""
        statements = self._statements(kind, *sids)
        tags = self._fleet.tags | {BUCKET_TAG: self._account.bucket_name}
        if principal:
            with suppress(*AWS_ERRORS):
                return list(simulate(self._cloud, principal, statements, self._region, tags))
        return None

    def _may_not_create(self, *sids: str) -> bool:
        denials = self._denials(self._caller, "setup", *sids) or []
        return any(each.is_certain for each in denials)

    def _permissions(self, name: str) -> None:
        """Checks the permissions whose lack would otherwise show only once instances run."""
        check_log = self._check_log
        own_group = [] if self._fleet.security_groups else ["MakeOwnGroup", "OpenOwnGroup"]
        sids = ["FindInstances", "EndOwnInstances", "KeepTheLedger", *own_group]
        denials = self._denials(self._caller, "user", *sids)
        if self._cloud.identity.arn.endswith(":root"):
            check_log.ok(name, "The root user has every permission.")
        elif denials is None:
            detail = "IAM would not say whether these credentials may end instances and use S3."
            check_log.warn(name, detail, check_log.grant_command())
        elif certain := [each for each in denials if each.is_certain]:
            detail = f"These credentials lack {_actions(certain)}; `spotrun policy` has them."
            check_log.fail(name, detail, check_log.grant_command())
        elif denials:
            detail = f"These credentials may lack {_actions(denials)}; `spotrun policy` has them."
            check_log.warn(name, detail, check_log.grant_command())
        else:
            check_log.ok(name, "These credentials may find and end instances, and use the bucket.")

    def _bucket(self, name: str) -> None:
        check_log = self._check_log
        bucket_name = self._account.bucket_name
        try:
            bucket = self._account.bucket = buckets.find_bucket(self._cloud, bucket_name)
        except buckets.BucketDenied as denied:
            check_log.fail(name, str(denied), check_log.grant_command())
            return
        if not bucket and self._may_not_create("MakeTheBucket"):
            where = {"LocationConstraint": self._region} if self._region != "us-east-1" else None
            create = self._s3api("create_bucket", self._region, CreateBucketConfiguration=where)
            check_log.fail(name, f"{bucket_name} {_CANNOT_BE_CREATED}", create)
        elif not bucket and self._fleet.bucket:
            check_log.warn(name, f"The bucket {bucket_name} {_WILL_BE_CREATED}")  # it may be a typo
        elif not bucket:
            check_log.ok(name, f"{bucket_name} {_WILL_BE_CREATED}")
        elif missing := buckets.missing_settings(self._cloud, bucket):
            self._unprotected(name, bucket, missing)
        else:
            check_log.ok(name, f"{bucket_name}, in {bucket.region}.")

    def _unprotected(self, name: str, bucket: Store, missing: dict[str, buckets.Setting]) -> None:
        detail = f"The bucket {bucket.bucket} is not set to {', or to '.join(missing)}."
        if not self._fleet.bucket and not self._may_not_create("ProtectTheBucket"):
            self._check_log.ok(name, f"{detail} `submit` sets that.")
            return
        fixes = [
            self._s3api(call, bucket.region, **{argument: value})
            for call, argument, value in missing.values()
        ]
        self._check_log.warn(name, detail, " && ".join(fixes))

    def _s3api(self, call: str, region: str, **arguments: object) -> str:
        bucket = self._account.bucket_name
        return self._cloud.command("s3api", call, Bucket=bucket, **arguments, Region=region)

    def _instance_role(self, name: str) -> None:
        profile = self._account.profile
        with errors.unless(*errors.DENIED_CODES):
            if role := roles.role_of_profile(self._cloud, profile):
                self._role = role
                if self._fleet.instance_profile:
                    self._check_log.own["role"] = role.partition(":role/")[2]
                self._role_permissions(name, role)
            else:
                self._missing_profile(name, profile)
            return
        detail = f"IAM would not say whether the instance profile {profile} exists."
        self._check_log.warn(name, detail, self._check_log.grant_command())

    def _missing_profile(self, name: str, profile: str) -> None:
        self._account.lacks_profile = True
        create = self._iam_commands(roles.steps_to_create(profile, self._account.bucket_name))
        if self._fleet.instance_profile:
            detail = f"`fleet.instance_profile`: {profile} is missing, or has no role."
            self._check_log.fail(name, detail, create)
        elif self._may_not_create("MakeTheInstanceRole", "MakeTheInstanceProfile"):
            self._check_log.fail(name, f"{profile} {_CANNOT_BE_CREATED}", create)
        else:
            self._check_log.ok(name, f"{profile} {_WILL_BE_CREATED}")

    def _role_permissions(self, name: str, role: str) -> None:
        sids = "ListTheBucket", "KeepTheLedger", "DropOldCheckpoints"
        role_name = role.rpartition("/")[2]
        if denials := self._denials(role, "instance", *sids):
            fix = self._iam_commands([roles.step_to_allow(role_name, self._account.bucket_name)])
            detail = f"The role {role_name} lacks {_actions(denials)}, unless the bucket grants it."
            self._check_log.warn(name, detail, fix)
        else:
            self._check_log.ok(name, role)

    def _ecr(self, name: str) -> None:
        if not self._repository:
            return
        check_log = self._check_log
        role = (self._role or self._account.profile).rpartition("/")[2]
        step = roles.step_to_allow_ecr(role)
        denials = self._denials(self._role, "ecr", "LogInToEcr", "PullImages")
        if denials == []:
            check_log.ok(name, f"The role {role} may pull it from ECR.")
        elif not (self._fleet.instance_profile or self._may_not_create("MakeTheInstanceRole")):
            self._account.optional_steps.append(step)
            check_log.ok(name, f"`submit` lets the role {role} pull images from ECR.")
        # A repository's own policy can grant the pull, but not the login.
        elif any(d.is_certain and d.action == "ecr:GetAuthorizationToken" for d in denials or []):
            detail = f"The role {role} may not pull from ECR. An administrator can allow that."
            check_log.fail(name, detail, self._iam_commands([step]))
        else:
            detail = f"IAM does not confirm that the role {role} may pull the image from ECR."
            check_log.warn(name, detail, self._iam_commands([step]))

    def _spot_role(self, name: str) -> None:
        if self._fleet.market == "on-demand":
            return
        check_log = self._check_log
        self._account.may_lack_spot_role = True
        create = self._cloud.command(
            "iam", "create_service_linked_role", AwsServiceName=roles.SPOT_SERVICE
        )
        with errors.unless(*errors.DENIED_CODES):
            if roles.role_arn(self._cloud, roles.SPOT_ROLE):
                self._account.may_lack_spot_role = False
                check_log.ok(name, roles.SPOT_ROLE)
            elif self._may_not_create("MakeTheSpotRole"):
                check_log.fail(name, f"{roles.SPOT_ROLE} {_CANNOT_BE_CREATED}", create)
            else:
                check_log.ok(name, f"{roles.SPOT_ROLE} {_WILL_BE_CREATED}")
            return
        check_log.warn(name, f"IAM would not say whether {roles.SPOT_ROLE} exists.", create)

    def _backstop_role(self, name: str) -> None:
        check_log = self._check_log
        role = roles.BACKSTOP_ROLE
        steps = roles.steps_to_create_backstop(self._cloud.account)
        arn = None
        with errors.unless(*errors.DENIED_CODES):
            arn = roles.role_arn(self._cloud, role)
        if arn and not self._denials(arn, "backstop", "EndOwnInstances"):
            check_log.ok(name, arn)
        elif self._may_not_create("MakeTheBackstopRole"):
            fault = "may not end instances" if arn else "was not found"
            detail = f"{role} {fault}, and these credentials may not fix that. {_NO_BACKSTOP}"
            check_log.warn(name, detail, self._iam_commands(steps[1:] if arn else steps))
        else:
            self._account.optional_steps += steps
            check_log.ok(name, f"{role} is not ready yet. `submit` sets it up.")

    def _backstop(self, name: str) -> None:
        sids = "ScheduleBackstops", "GiveBackstopsTheirRole"
        self._optional_permissions(name, sids, _NO_BACKSTOP)

    def _on_demand_prices(self, name: str) -> None:
        if self._fleet.market != "spot":
            self._optional_permissions(name, ["ReadOnDemandPrices"], _OLD_PRICES)

    def _optional_permissions(self, name: str, sids: Sequence[str], consequence: str) -> None:
        denials = self._denials(self._caller, "user", *sids)
        if denials == []:
            self._check_log.ok(name, "These credentials have the permissions for it.")
        elif denials:
            statements = self._statements("user", *sids)
            lines = ",\n".join(f"  {json.dumps(each)}" for each in statements)
            detail = (
                f"These credentials lack {_actions(denials)}. {consequence}\n"
                f"Add to the statements of their policy:\n{lines}"
            )
            self._check_log.warn(name, detail, self._check_log.add_command(statements))

    def _iam_commands(self, steps: list[roles.Step]) -> str:
        commands = [self._cloud.command("iam", call, **arguments) for call, arguments in steps]
        return " && ".join(commands)


def _actions(denials: list[Denial]) -> str:
    return ", ".join(dict.fromkeys(each.action for each in denials))
