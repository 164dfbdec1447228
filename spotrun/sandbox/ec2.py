"""What EC2 does and moto does not: real prices, bids, tokens, and instances that run."""

import base64
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models import elastic_network_interfaces
from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS
from moto.ec2.responses.instances import InstanceResponse
from moto.ec2.responses.spot_instances import SpotInstances

from spotrun.aws import catalog
from spotrun.aws.instances import SSH_PORT_TAG
from spotrun.sandbox.machine import Machine

_ZONE_SPREAD = 0.05


def spot_prices(region: str) -> dict[tuple[str, str], float]:
    """By type and zone: the price table's average, moved a little for each zone."""
    average = {o.type.name: o.spot_usd_h for o in catalog.offers_by_region().get(region, [])}
    prices = {}
    for offering in INSTANCE_TYPE_OFFERINGS["availability-zone"].get(region, []):
        name, zone = offering["InstanceType"], offering["Location"]
        if name in average:
            shift = zlib.crc32(f"{name} {zone}".encode()) / 2**31 - 1
            prices[name, zone] = round(average[name] * (1 + _ZONE_SPREAD * shift), 4)
    return prices


class Ec2:
    """Replaces some of moto's handlers. They run with `lock` held."""

    def __init__(self, folder: Path, url: str, key: str, lock: threading.Lock) -> None:
        self._folder = folder
        self._url = url
        self._key = key
        self._lock = lock
        self._machines: dict[str, Machine] = {}
        self._launches: dict[tuple[str, str], ActionResult] = {}
        self._moto_run_instances = InstanceResponse.run_instances
        for owner, name, replacement in [
            # moto's own are routable addresses of other people's machines.
            (elastic_network_interfaces, "random_public_ip", lambda: "127.0.0.1"),
            (InstanceResponse, "run_instances", lambda call: self._run_instances(call)),
            (InstanceResponse, "terminate_instances", lambda call: self._terminate(call)),
            (SpotInstances, "describe_spot_price_history", _describe_spot_prices),
        ]:
            setattr(owner, name, replacement)

    @property
    def has_machines(self) -> bool:
        return bool(self._machines)

    def shut_down(self) -> None:
        with self._lock:
            machines, self._key = list(self._machines.values()), ""
        with ThreadPoolExecutor(len(machines) or 1) as pool:
            list(pool.map(Machine.shut_down, machines))

    def _run_instances(self, call: Any) -> ActionResult:
        # A launch runs commands as the sandbox's owner, and loopback is open to other users.
        if not self._key or f"Credential={self._key}/" not in call.headers.get("Authorization", ""):
            raise EC2ClientError("AuthFailure", "Use the credentials from `spotrun sandbox env`")
        subnet = call._get_param("NetworkInterfaces", [{}])[0].get("SubnetId")
        zone = call.ec2_backend.get_subnet(subnet).availability_zone if subnet else call.region
        token = (zone, call._get_param("ClientToken"))
        if token[1] and token in self._launches:
            return self._launches[token]
        bid = call._get_param("InstanceMarketOptions.SpotOptions.MaxPrice")
        price = spot_prices(call.region).get((call._get_param("InstanceType"), zone), 0)
        if bid and float(bid) < price:
            raise EC2ClientError("SpotMaxPriceTooLow", f"{bid} is below the price of {price}")
        launched = self._launches[token] = self._moto_run_instances(call)
        user_data = base64.b64decode(call._get_param("UserData", "")).decode(errors="replace")
        reservation: Any = launched.result
        for instance in reservation.instances:
            self._boot(instance, user_data, has_role=bool(call._get_param("IamInstanceProfile")))
        return launched

    def _boot(self, instance: Any, user_data: str, *, has_role: bool) -> None:
        def on_power_off() -> None:
            with self._lock:
                if self._machines.pop(instance.id, None):
                    instance.terminate()
                    # As EC2 reports it: with no time.
                    instance._reason = "User initiated"
                    instance.state_reason.code = "Client.InstanceInitiatedShutdown"
                    instance.state_reason.message = "Instance initiated shutdown"

        machine = Machine(self._folder / instance.id, user_data, self._url, has_role, on_power_off)
        self._machines[instance.id] = machine
        instance.add_tag(SSH_PORT_TAG, str(machine.ssh_port))

    def _terminate(self, call: Any) -> ActionResult:
        call.error_on_dryrun()
        ids = call._get_param("InstanceIds", [])
        changes = []
        for instance in [call.ec2_backend.get_instance(each) for each in ids]:
            before = {"Code": instance.state_code, "Name": instance.state}
            if machine := self._machines.pop(instance.id, None):
                machine.cut_power()
            if instance.state != "terminated":
                instance.terminate()
            after = {"Code": instance.state_code, "Name": instance.state}
            changes.append(
                {"InstanceId": instance.id, "PreviousState": before, "CurrentState": after}
            )
        return ActionResult({"TerminatingInstances": changes})


def _describe_spot_prices(call: Any) -> ActionResult:
    wanted = call._get_param("InstanceTypes", [])
    midnight = datetime.now(timezone.utc).replace(hour=0, minute=0, second=0, microsecond=0)
    history = [
        {
            "InstanceType": name,
            "AvailabilityZone": zone,
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": f"{price:.6f}",
            "Timestamp": midnight,
        }
        for (name, zone), price in spot_prices(call.region).items()
        if not wanted or name in wanted
    ]
    return ActionResult({"SpotPriceHistory": history, "NextToken": ""})
