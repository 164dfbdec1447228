"""What EC2 does and moto does not: real prices, bids, tokens, and instances that run."""

import base64
import threading
import time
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
from spotrun.ledger.records import RECLAIMED, TERMINATED
from spotrun.sandbox.machine import Machine
from spotrun.sandbox.meter import Reading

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
        self.meter: dict[str, Reading] = {}
        self.defects: list[str] = []  # of the next instances: "no gpu", "unreachable" or ""
        self._instances: dict[str, Any] = {}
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

    def reclaim(self, instances: list[str], notice_s: float) -> None:
        def take_back(instance: str) -> None:
            with self._lock:
                self._end(instance, RECLAIMED, "Service initiated ({})")

        for instance in self._machines.keys() & instances:
            if notice_s:
                self._machines[instance].metadata.recommend_rebalance()
                self._machines[instance].metadata.give_notice(time.time() + notice_s)
                threading.Timer(notice_s, take_back, [instance]).start()
            else:
                self._end(instance, RECLAIMED, "Service initiated ({})")

    def _end(self, instance_id: str, code: str, transition: str) -> None:
        if not (machine := self._machines.pop(instance_id, None)):
            return
        machine.cut_power()
        instance, reading = self._instances[instance_id], self.meter[instance_id]
        reading.ended_at, reading.reclaimed = time.time(), code == RECLAIMED
        instance.terminate()
        when = time.strftime("%Y-%m-%d %H:%M:%S GMT", time.gmtime(reading.ended_at))
        instance._reason = transition.format(when)
        instance.state_reason.code = instance.state_reason.message = code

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
        reservation: Any = launched.result
        for instance in reservation.instances:
            self.meter[instance.id] = _start_meter(instance, call, price)
            self._boot(instance, call)
        return launched

    def _boot(self, instance: Any, call: Any) -> None:
        def on_power_off() -> None:
            with self._lock:
                # As EC2 reports it: with no time.
                self._end(instance.id, "Client.InstanceInitiatedShutdown", "User initiated")

        user_data = base64.b64decode(call._get_param("UserData", "")).decode(errors="replace")
        has_role = bool(call._get_param("IamInstanceProfile"))
        defect = self.defects.pop(0) if self.defects else ""
        kind = catalog.instance_types().get(instance.instance_type)
        gpus = kind.gpus if kind and defect != "no gpu" else 0
        machine = Machine(
            self._folder / instance.id, user_data, self._url, has_role, on_power_off, gpus
        )
        if defect == "unreachable":
            machine.unplug_network()
        self._machines[instance.id], self._instances[instance.id] = machine, instance
        instance.add_tag(SSH_PORT_TAG, str(machine.ssh_port))

    def _terminate(self, call: Any) -> ActionResult:
        call.error_on_dryrun()
        ids = call._get_param("InstanceIds", [])
        changes = []
        for instance in [call.ec2_backend.get_instance(each) for each in ids]:
            before = {"Code": instance.state_code, "Name": instance.state}
            self._end(instance.id, TERMINATED, "User initiated ({})")
            after = {"Code": instance.state_code, "Name": instance.state}
            changes.append(
                {"InstanceId": instance.id, "PreviousState": before, "CurrentState": after}
            )
        return ActionResult({"TerminatingInstances": changes})


def _start_meter(instance: Any, call: Any, spot_usd_h: float) -> Reading:
    offers = catalog.offers_by_region().get(call.region, [])
    on_demand = {o.type.name: o.on_demand_usd_h for o in offers}.get(instance.instance_type, 0)
    is_spot = bool(call._get_param("InstanceMarketOptions"))
    disks = call._get_param("BlockDeviceMappings", [])
    disk_gb = sum(int(each.get("Ebs", {}).get("VolumeSize", 0)) for each in disks)
    now = datetime.now(timezone.utc).replace(microsecond=0)
    instance.launch_time = now.replace(tzinfo=None)  # EC2 gives whole seconds
    return Reading(
        instance.id, is_spot, spot_usd_h if is_spot else on_demand, disk_gb, now.timestamp()
    )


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
