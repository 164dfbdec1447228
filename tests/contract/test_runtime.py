"""What the agent counts on, for every runtime in `RUNTIMES` and the processes that it starts."""

import os
import sys
import textwrap
import time

import pytest
from fake_docker import StandIn
from helpers import is_running, wait_for, write

from spotrun import command
from spotrun.agent.runtimes import native
from spotrun.agent.runtimes.base import SetupFailed
from spotrun.agent.runtimes.docker.runtime import Container, DockerRuntime
from spotrun.agent.workspace import Code, Workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def docker_runtime(folder):
    """With a stand-in for Docker. tests/system/test_real_docker.py has the real one."""
    return DockerRuntime(folder, Container("lab/trainer"), lambda: True)


# Each is called with the agent's folder.
RUNTIMES = [native.NativeRuntime, docker_runtime]

TRAINER = """
    import os, signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
    worker = os.fork()
    if not worker:
        signal.sigwait([signal.SIGUSR1])
        os._exit(signal.SIGTERM in signal.sigpending())
    print("ready", flush=True)
    signal.sigwait([signal.SIGTERM])
    os.kill(worker, signal.SIGUSR1)
    print("saved; worker signalled:", bool(os.waitpid(worker, 0)[1]), flush=True)
"""


def after(seconds):
    until = time.monotonic() + seconds
    return lambda: time.monotonic() > until


class Agent:
    """Stands in for the agent, around one runtime."""

    def __init__(self, runtime, folder):
        self.runtime, self.folder = runtime, folder
        self.code = folder / "work/code"
        self.code.mkdir(parents=True)
        self.env = runtime.prepare({"GREETING": "hello"})
        self.setup_output = bytearray()
        self.processes = []

    def run_setup(self, script, may_go_on=lambda: True):
        on_output = self.setup_output.extend
        return self.runtime.run_setup(script, self.code, self.env, on_output, may_go_on)

    def launch(self, argv, setup=None):
        code = Code(self.code)
        env = self.run_setup(setup)
        self.space = Workspace(code, self.folder / "attempts", "trial-1-1")
        self.space.create()
        output = bytearray()
        self.processes.append(self.runtime.start(argv, self.space, env, output.extend))
        return self.processes[-1], output

    def start(self, line):
        process, output = self.launch(command.argv(line, {}))
        wait_for(lambda: b"ready" in output)
        return process, output

    def run(self, line, setup=None):
        process, output = self.launch(command.argv(line, {}), setup)
        assert process.exited.wait(30)
        process.kill()
        return process, output.decode()


@pytest.fixture(params=RUNTIMES, ids=lambda runtime: runtime.__name__)
def agent(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SPOTRUN_IMAGE_ROOT", str(tmp_path))
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    # A real subreaper would kill pytest's other children, such as a sandbox, as strays.
    monkeypatch.setattr(native, "Subreaper", lambda: None)
    docker = StandIn(tmp_path / "docker")
    monkeypatch.setenv("PATH", str(docker.bin), prepend=os.pathsep)
    agent = Agent(request.param(tmp_path), tmp_path)
    yield agent
    for process in agent.processes:
        process.kill()
    agent.runtime.close()
    assert docker.left == []


def test_a_trial_has_python_the_users_variables_and_a_scratch_folder(agent):
    _, output = agent.run("python -c 'print(6 * 7)'; echo $GREETING; ls -d $SPOTRUN_SCRATCH")
    assert output.split() == ["42", "hello", agent.env["SPOTRUN_SCRATCH"]]


def test_a_trial_runs_in_its_own_folder_with_no_input_and_one_log(agent):
    process, output = agent.run("cat; echo out; echo error >&2; touch made; exit 3")
    assert output == "out\nerror\n"
    assert (agent.space.work / "made").exists()
    assert (process.exit_status, process.seems_killed) == (3, False)
    assert process.exited_at == pytest.approx(time.time(), abs=30)


def test_a_trial_that_a_signal_ends_seems_killed(agent):
    process, _ = agent.run("kill -9 $$")
    assert (process.exit_status, process.seems_killed) == (137, True)


def test_a_missing_program_is_an_oserror_or_in_a_container_status_127(agent):
    if isinstance(agent.runtime, DockerRuntime):
        process, _ = agent.launch(["./missing"])
        assert process.exited.wait(30) and process.exit_status == 127
    else:
        with pytest.raises(OSError):
            agent.launch(["./missing"])


def test_only_files_that_are_open_to_write_are_listed(agent):
    write(agent.code, {"read": ""})
    process, _ = agent.start("exec 3>written 4<read; echo ready; sleep 99")
    files, work = process.open_for_writing(), agent.space.work.resolve()
    assert work / "written" in files
    assert work / "read" not in files


def test_a_trial_sees_the_files_that_setup_made(agent):
    _, output = agent.run("cat made", setup="echo $GREETING | tee made")
    assert output == "hello\n"
    wait_for(lambda: agent.setup_output == b"hello\n")


def test_a_trial_gets_the_python_that_setup_activated_but_no_other_variable(agent):
    setup = "export VIRTUAL_ENV=/new GREETING=changed"
    _, output = agent.run("echo $VIRTUAL_ENV $GREETING", setup)
    assert output == "/new hello\n"


@pytest.mark.parametrize(
    ("script", "status"), [("echo why; (exit 3); echo next", 3), ('echo why; rmdir "$PWD"', 0)]
)
def test_a_failed_setup_raises_after_its_last_output(agent, script, status):
    with pytest.raises(SetupFailed) as raised:
        agent.run_setup(script)
    assert raised.value.exit_status == status
    assert agent.setup_output == b"why\n"


def test_setup_is_killed_when_the_agent_may_not_go_on(agent):
    assert agent.run_setup("echo $$; sleep 99", lambda: not agent.setup_output) is None
    assert not is_running(int(agent.setup_output))


@pytest.mark.parametrize(
    "line",
    [
        "python x/train.py",
        "exec python x/train.py",
        "cd x && python train.py; echo next",
        "python x/train.py | tee log",
        "(cd x; python train.py)",
        "sh run.sh",
    ],
)
def test_sigterm_reaches_the_program_and_not_its_workers(agent, line):
    write(agent.code, {"x/train.py": TRAINER, "run.sh": f"{sys.executable} x/train.py\n:"})
    process, output = agent.start(line)
    assert process.ask_to_stop(after(30))
    process.kill()
    # A script's own shell gets SIGTERM once the program has saved, and bash reports that.
    report, status = (b"Terminated\n", 143) if line == "sh run.sh" else (b"", 0)
    assert output == b"ready\nsaved; worker signalled: False\n" + report
    assert process.exit_status == status


def test_a_program_that_dies_of_sigterm_says_so_through_the_shell(agent):
    script = "import time; print('ready', flush=True); time.sleep(99)"
    process, _ = agent.start(f'cd . && python -c "{script}"')
    assert not process.ask_to_stop(after(30))
    process.kill()
    assert process.exit_status == 143


def test_after_the_grace_period_every_descendant_is_killed(agent):
    line = "trap '' TERM; setsid sleep 99 & echo $! ready; sleep 99"
    process, output = agent.start(line)
    assert not process.ask_to_stop(after(0.2))
    process.kill()
    wait_for(lambda: not is_running(int(output.split()[0])), seconds=10)
    assert process.exit_status == 137


# Like the real one, it gives each rank a group of its own, and passes SIGTERM to whole groups.
TORCHRUN = """
    import os, signal, subprocess, sys, time
    def pass_on(*_):
        for rank in ranks:
            if os.path.exists(f"/proc/{rank.pid}"):
                os.killpg(rank.pid, signal.SIGTERM)
        sys.exit(1)
    signal.signal(signal.SIGTERM, pass_on)
    ranks = [subprocess.Popen([sys.executable, *sys.argv[1:]], start_new_session=True)]
    ranks[0].wait()
    while True:
        time.sleep(0.05)  # `signal.pause` would miss a signal that came just before it
"""


@pytest.mark.parametrize(
    "line", ["python torchrun train.py", "exec python -u ./accelerate torchrun train.py"]
)
def test_behind_a_launcher_sigterm_also_spares_the_workers(agent, line):
    handled = "import signal; signal.signal(signal.SIGTERM, print)\n" + textwrap.dedent(TRAINER)
    write(agent.code, {"train.py": handled, "torchrun": TORCHRUN, "accelerate": TORCHRUN})
    process, output = agent.start(line)
    assert process.ask_to_stop(after(30))
    process.kill()
    assert output.startswith(b"ready\nsaved; worker signalled: False\n")


def test_a_launcher_does_not_hide_that_sigterm_cut_its_program_down(agent):
    script = "import time; print('ready', flush=True); time.sleep(99)"
    write(agent.code, {"train.py": script, "torchrun": TORCHRUN})
    process, _ = agent.start("python torchrun train.py")
    assert not process.ask_to_stop(after(30))
    assert process.exited.is_set()
    process.kill()
