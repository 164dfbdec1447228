"""A sweep on Debian's Slurm: one node on loopback, which the test starts."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from helpers import ends, free_port, log_of, project, wait_for, write
from owned import files_on, own_machine

import spotrun

CONFIG = """
    ClusterName=test
    SlurmctldHost={host}(127.0.0.1)
    SlurmctldPort={ports[0]}
    SlurmdPort={ports[1]}
    CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
    SlurmUser={user}
    SlurmdUser={user}
    AuthInfo=socket={folder}/munge.socket,cred_expire=5
    StateSaveLocation={folder}
    SlurmdSpoolDir={folder}
    SlurmctldPidFile={folder}/slurmctld.pid
    SlurmdPidFile={folder}/slurmd.pid
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    MpiDefault=none
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    SchedulerParameters=sched_interval=1,batch_sched_delay=0
    SlurmdParameters=config_overrides
    ReturnToService=2
    NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
    PartitionName=short Nodes={host} Default=YES
"""
# The first attempt saves when it is told to. A later one ends, unless it is to hang.
TRAIN = """
    import os, pathlib, signal, sys, time

    state = pathlib.Path(os.environ["SPOTRUN_CHECKPOINT"], "state")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(state.write_text("saved") and 0))
    print("resumed" if state.exists() else "started", "in job", os.environ["SLURM_JOB_ID"])
    pathlib.Path.home().joinpath(f"ran-{sys.argv[1]}-{os.environ['SPOTRUN_ATTEMPT']}").touch()
    if sys.argv[1] == "hang" or not state.exists():
        time.sleep(999)
"""


@pytest.fixture
def slurm(tmp_path, tmp_path_factory, monkeypatch):
    """Yields the login node's home, with Slurm's commands pointed at the cluster."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not (shutil.which("slurmctld", path=path) and os.geteuid() == 0):
        assert not os.environ.get("REQUIRE_TOOLS") or os.geteuid()
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    # A short name, as it holds sockets.
    folder, host = tmp_path_factory.mktemp("s"), socket.gethostname().partition(".")[0]
    names = {"host": host, "ports": [free_port(), free_port()], "user": getpass.getuser()}
    write(folder, {"slurm.conf": CONFIG.format(folder=folder, **names), "key": "k" * 64})
    (folder / "key").chmod(0o600)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    munge = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed", "log")]
    with ExitStack() as stack, (folder / "daemons.log").open("w") as log:

        def start(program, *arguments):
            argv = [shutil.which(program, path=path), *arguments]
            daemon = subprocess.Popen(argv, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        start("munged", "-F", "--force", f"--socket={folder}/munge.socket", *munge)
        wait_for((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", host)
        wait_for(lambda: said("sinfo", "-h", "-o", "%t") == "idle", 30)
        stack.callback(said, "scancel", "--signal=KILL", "--full", "--partition=short")
        variable = f"SLURM_CONF={folder}/slurm.conf"
        yield stack.enter_context(own_machine(tmp_path / "login", monkeypatch, variable))


def said(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


@pytest.mark.waits
def test_trials_survive_a_requeue_and_a_time_limit_and_cancel_ends_the_jobs(
    tmp_path, sandbox, slurm
):
    text = """
        command: python3 -S train.py ${kind}
        parameters: {kind: [finish, hang]}
        trial: {gpus: 0}
        fleet:
          max_instances: 0
          slurm: {login: box, partition: short, jobs: 2, time: 30m, flags: --comment=it's mine}
    """
    spec = project(tmp_path / "code", text, train=TRAIN)
    with pytest.raises(spotrun.CloudError, match=r"(?i)invalid partition"):
        spotrun.submit(spec, overrides=["fleet.slurm.partition=long"])
    name = spotrun.submit(spec, detach=True).id
    wait_for(lambda: len(list(slurm.glob("ran-*-1"))) == 2)
    assert said("squeue", "-h", "-r", "-o", "%k %l").splitlines() == ["it's mine 30:00"] * 2

    first, second = said("squeue", "-h", "-r", "-o", "%i").split()
    said("scontrol", "requeue", first)
    said("scancel", "--batch", "--signal=USR1", second)  # as shortly before the time limit
    wait_for(lambda: len(list(slurm.glob("ran-*-2"))) == 2, 120)
    wait_for(lambda: spotrun.status(name).trials[0].state == "succeeded")

    sweep = spotrun.cancel(name)
    assert ends(sweep) == [["interrupted", "succeeded"], ["interrupted", "interrupted"]]
    assert all("resumed" in log_of(sweep, trial) for trial in "12")
    assert (sweep.state, said("squeue", "-h"), files_on(slurm)) == ("cancelled", "", [])
