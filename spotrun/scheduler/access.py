"""Keeps SSH open to this machine, in the regions where spotrun has a security group of its own."""

import time
from contextlib import suppress
from dataclasses import replace

from spotrun.aws import firewall
from spotrun.aws.cloud import Cloud
from spotrun.aws.launches import Site
from spotrun.errors import CloudError
from spotrun.ledger.store import AWS_ERRORS
from spotrun.ship.keys import KeyPair

_FRESH_S = 15


class SshAccess:
    def __init__(
        self, cloud: Cloud, sites: dict[str, Site], key: KeyPair, address: str | None = None
    ) -> None:
        """`address` is that of a remote scheduler, which EC2 tells."""
        self._address = address
        self.sites = dict(sites)
        self._cloud = cloud
        self._machine = key.fingerprint  # a laptop's host name changes with its network
        self._own = [site for site in sites.values() if not site.security_groups]
        self._open()

    def follow(self) -> None:
        """Laptops change networks, and groups get deleted."""
        if time.monotonic() - self._opened_at > _FRESH_S:
            with suppress(CloudError, *AWS_ERRORS):  # most likely neither has happened
                self._open()

    def close(self) -> None:
        if self._address:
            firewall.close_ssh_access(self._cloud, [s.region for s in self._own], self._address)

    def _open(self) -> None:
        self._opened_at = time.monotonic()
        address = self._address or (firewall.own_address() if self._own else "")
        for site in self._own:
            group = firewall.ensure_ssh_access(
                self._cloud, site.region, site.vpc, address, self._machine, site.tags
            )
            self.sites[site.region] = replace(site, security_groups=[group])
