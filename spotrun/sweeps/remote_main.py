"""The remote scheduler's entry point. Once it exits, the watchdog powers the instance off."""

import logging
import os
import sys
import time
from pathlib import Path

from spotrun.agent.assignment import READY_FILE, Assignment
from spotrun.agent.monitor import Monitor
from spotrun.agent.redaction import WEBHOOK, take_secrets
from spotrun.agent.retry import with_retries
from spotrun.agent.shutdown import Shutdown
from spotrun.aws.cloud import Cloud
from spotrun.aws.errors import as_cloud_errors
from spotrun.aws.instances import describe_sweep_instances, stop_bursting
from spotrun.backends.ec2.offers import AccountOffers
from spotrun.backends.ec2.ssh_access import SshAccess
from spotrun.errors import CloudError, SpotrunError
from spotrun.ledger.lease import Lease, TakenOver
from spotrun.ledger.records import Ended
from spotrun.ledger.s3 import S3Store
from spotrun.ledger.sweep import Ledger
from spotrun.planning.prepared import PreparedSweep
from spotrun.ship.archives import list_code
from spotrun.ship.keys import own_key
from spotrun.ship.ssh import Bundle
from spotrun.sweeps.context import AwsContext, Callbacks, RunContext
from spotrun.sweeps.remote import REMOTE_CONFIG_FILE, RemoteConfig
from spotrun.sweeps.revision import stored_source
from spotrun.sweeps.scheduling import schedule, write_results
from spotrun.timings import timings


def main() -> None:
    logging.basicConfig(format="%(message)s")
    folder = Path.cwd()
    assignment = Assignment.read(folder)
    timings.set_scale(assignment.time_scale)
    try:
        run, aws = _prepare(folder, assignment)
    except SpotrunError as error:
        sys.exit(str(error))
    ledger = run.ledger
    fault = ""
    is_taken_over = False
    # The monitor gets a ledger of its own, because it reads from other threads.
    monitor_ledger = Ledger(ledger.bucket, assignment.sweep)
    monitor = Monitor(folder, monitor_ledger, assignment, Shutdown(assignment.stop_at, 0), list)
    try:
        with as_cloud_errors(), run.lease.held():
            monitor.enter("scheduling")
            monitor.journal.flush()
            monitor.start()
            (folder / READY_FILE).touch()
            ledger.read_journals()
            schedule(run, Callbacks(lambda _: monitor.tick(), print))
    except TakenOver as error:
        print(error)
        is_taken_over = True
    except SpotrunError as error:
        fault = str(error)
        print(fault)
    except Exception as error:
        logging.exception("The scheduler crashed.")
        fault = f"The remote scheduler crashed ({error}). See `spotrun logs`, and then `resume`."
    aws.access.close()
    with_retries(monitor.upload_log)
    monitor.enter("crashed" if fault else "done", fault)
    with_retries(monitor.journal.flush)
    if is_taken_over:
        return
    # The results must include this instance's cost, although it has not ended yet.
    ledger.history.apply([Ended(assignment.rental, time.time() + timings.shutdown_s, "", False)])
    with_retries(lambda: write_results(ledger, Callbacks(), run.bundle.secrets.get(WEBHOOK)))


@as_cloud_errors()
def _prepare(folder: Path, assignment: Assignment) -> tuple[RunContext, AwsContext]:
    os.environ["AWS_REGION"] = assignment.bucket_region
    cloud = _cloud_with_credentials()
    bucket = S3Store(cloud.s3(assignment.bucket_region), assignment.bucket)
    ledger = with_retries(lambda: Ledger(bucket, assignment.sweep), timings.report_in_s)
    ledger.require_whole()
    config = RemoteConfig.model_validate_json((folder / REMOTE_CONFIG_FILE).read_bytes())
    bundle = Bundle(
        folder / "for-workers.tar.gz",
        folder / "code.tar.gz",
        own_key(),
        take_secrets(folder),
        config.users_key,
    )
    source = stored_source(ledger, bundle.code)
    is_inside = bool(source.spec.fleet.security_groups)
    quotas = dict(config.quotas)
    offers = AccountOffers(
        source, config.region_configs, config.offers, quotas, config.disk_gb, 0, is_inside
    )
    statuses = with_retries(
        lambda: describe_sweep_instances(cloud, assignment.sweep, config.region),
        timings.report_in_s,
    )
    own = next((each for each in statuses if each.rental == assignment.rental), None)
    if not own or not (own.address or is_inside):
        raise CloudError("EC2 does not tell the remote scheduler its address")
    stop_bursting(cloud, own.region, own.id)
    access = SshAccess(cloud, offers.region_configs, bundle.client_key, own.address)
    code = list_code(bundle.code)
    prepared = PreparedSweep(
        source,
        [],
        code,
        stored_data_bytes=ledger.manifest.data_bytes,
        stored_parent_bytes=ledger.mean_parent_bytes,
    )
    aws = AwsContext(cloud, access, offers, own.rental)
    return RunContext(ledger, Lease(ledger), prepared, bundle, (), aws), aws


def _cloud_with_credentials() -> Cloud:
    """Wait for the role's credentials, which can reach a new instance late."""
    give_up_at = time.monotonic() + timings.report_in_s
    while True:
        cloud = Cloud()
        if cloud.has_credentials or time.monotonic() >= give_up_at:
            return cloud
        time.sleep(1)


if __name__ == "__main__":
    main()
