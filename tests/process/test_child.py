import os
import signal
import sys
import threading

import pytest

from standfast.process import PIPE, ChildProcess, ScratchFolder, describe_exit
from standfast.support.errors import StandfastError, UsageError
from tests.process.watching import assert_all_end, descendants, read_line


def shell(script, **options):
    return ChildProcess(["sh", "-c", script], stdout=PIPE, **options)


def test_the_pid_and_exit_status_are_the_programs_own():
    with shell("echo $$; exit 7") as child:
        assert int(read_line(child.stdout)) == child.pid
        assert child.wait(20) == 7
        assert child.poll() == child.stop() == child.kill() == 7


def test_a_signal_reaches_the_program():
    with ChildProcess(["sleep", "60"]) as child:
        assert child.poll() is None
        assert child.wait(0.01) is None
        child.send_signal(signal.SIGUSR1)
        assert child.wait(20) == -signal.SIGUSR1


def test_output_is_appended_to_a_file(tmp_path):
    log = tmp_path / "log"
    log.write_text("before\n")
    script = 'echo "$WORD"; pwd -P >&2'
    with ChildProcess(
        ["/bin/sh", "-c", script], stdout=log, stderr=log, env={"WORD": "hi"}, cwd=tmp_path
    ) as child:
        assert child.wait(20) == 0
    assert log.read_text() == f"before\nhi\n{tmp_path.resolve()}\n"


def test_a_pipe_ends_when_the_child_does():
    with shell("echo out; echo err >&2", stderr=PIPE) as child:
        assert (child.stdout.read(), child.stderr.read()) == (b"out\n", b"err\n")


@pytest.mark.parametrize("frozen", [False, True])
def test_stop_lets_the_program_finish(frozen):
    with shell("trap 'exit 3' TERM; sleep 60 & echo ready; wait") as child:
        read_line(child.stdout)
        if frozen:
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
        assert child.stop(grace=5) == 3


def test_stop_kills_a_program_that_ignores_sigterm():
    with shell("trap '' TERM; echo ready; exec sleep 60") as child:
        read_line(child.stdout)
        assert child.stop(grace=0.1) == -signal.SIGKILL


@pytest.mark.parametrize("prelude", ["pass", "os.setsid()"], ids=["same group", "own group"])
def test_what_a_child_leaves_behind_is_killed(prelude):
    program = f"import os, subprocess; {prelude}; print(subprocess.Popen(['sleep', '60']).pid)"
    with ChildProcess([sys.executable, "-c", program], stdout=PIPE) as child:
        orphan = int(read_line(child.stdout))
        assert child.wait(20) == 0
        assert_all_end([orphan])


def test_ctrl_c_does_not_reach_the_child():
    with ChildProcess(["sleep", "60"]) as child:
        assert os.getpgid(child.pid) != os.getpgrp()


def test_a_child_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(ChildProcess(["sleep", "60"])))
    thread.start()
    thread.join(20)
    assert started[0].wait(0.2) is None
    assert started[0].stop() == -signal.SIGTERM


def test_no_process_descriptor_or_folder_is_left(tmp_path):
    processes, descriptors = set(descendants(os.getpid())), len(os.listdir("/dev/fd"))  # noqa: PTH208
    with ScratchFolder(parent=tmp_path) as folder:
        assert folder.path.stat().st_mode & 0o777 == 0o700
        with shell("touch file; echo ready; exec sleep 60", cwd=folder) as child:
            read_line(child.stdout)
            assert (folder.path / "file").exists()
        with pytest.raises(StandfastError, match=r"Cannot start .*absent: .*No such file"):
            ChildProcess([tmp_path / "absent"])
    assert not folder.path.exists()
    assert set(descendants(os.getpid())) <= processes
    assert len(os.listdir("/dev/fd")) <= descriptors  # noqa: PTH208


def test_wrong_calls_name_the_fix():
    with pytest.raises(UsageError, match="a list of a program and its arguments"):
        ChildProcess("sleep 60")
    with ChildProcess(["true"]) as child, pytest.raises(UsageError, match="stdout=PIPE"):
        child.stdout.read()


def test_exits_are_described():
    assert describe_exit(2) == "exited with status 2"
    assert describe_exit(-signal.SIGKILL) == "was killed by SIGKILL"
