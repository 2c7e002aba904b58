"""Finding and installing the programs. Nothing here reaches the network."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from standfast.support.errors import StandfastError, UsageError
from standfast.testing import ControlPlane
from standfast.testing.plane import install as _install
from tests.process.watching import assert_all_end, descendants, wait_until

FIND_ETCD = "from standfast.testing import ControlPlane; print(ControlPlane().binary('etcd'))"

# Stands in for the download script. It notes each call, and holds back until it may finish.
DOWNLOADER = """
import json, pathlib, sys, time
control, version, folder = pathlib.Path(sys.argv[1]), sys.argv[2], pathlib.Path(sys.argv[3])
with (control / "calls").open("a") as calls:
    print(version, file=calls)
(folder / "prefix/bin").mkdir(parents=True)
for name in ("etcd", "kubelet"):
    (folder / "prefix/bin" / name).touch(0o755)
for megabytes in range(101):
    print(json.dumps({"received": megabytes * 10**6, "total": 10**8}), flush=True)
while (control / "hold").exists():
    time.sleep(0.01)
ending = control / "ending"
exec(ending.read_text() if ending.exists() else "print(json.dumps({'done': True}))")
"""


@pytest.fixture(autouse=True)
def proxy(monkeypatch):
    """Every download goes here. It never forwards anything."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("STANDFAST_"):
            monkeypatch.delenv(name)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://someone:password@127.0.0.1:{reserved.getsockname()[1]}")
        yield reserved


@pytest.fixture(autouse=True)
def cache(proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "standfast"


@pytest.fixture
def downloader(monkeypatch, tmp_path):
    monkeypatch.setattr(_install, "_DOWNLOADER", [sys.executable, "-c", DOWNLOADER, tmp_path])
    return tmp_path


def folders(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def test_offline_the_error_says_what_is_missing_and_what_to_do(proxy, cache):
    proxy.close()
    command = [sys.executable, "-m", "standfast", "cluster"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stdout) == (1, "")
    assert "standfast: etcd and Kubernetes 1.34.3 are not installed yet" in done.stderr
    assert "Connection refused" in done.stderr
    assert "STANDFAST_BINARIES" in done.stderr
    assert "Traceback" not in done.stderr
    assert "password" not in done.stderr
    assert not folders(cache)


def test_a_network_that_never_answers_is_given_up_on(proxy, cache, monkeypatch):
    proxy.listen()
    monkeypatch.setattr(_install, "_SILENCE_TIMEOUT", 0.5)
    with pytest.raises(StandfastError, match=r"no progress for 0\.5 s"):
        ControlPlane().binary("etcd")
    assert not folders(cache)


def test_a_killed_install_leaves_nothing(proxy, cache):
    proxy.listen()
    proxy.settimeout(20)
    with subprocess.Popen([sys.executable, "-c", FIND_ETCD], stderr=subprocess.DEVNULL) as process:
        try:
            connection, _ = proxy.accept()
            family = descendants(process.pid)
            assert folders(cache)
        finally:
            process.kill()
    with connection:
        assert_all_end(family)
    assert not folders(cache)


def test_it_installs_once_with_readable_progress(downloader, cache, capsys):
    etcd = ControlPlane().binary("etcd")
    assert etcd.is_relative_to(cache)
    assert [program.name for program in etcd.parent.iterdir()] == ["etcd"]
    output, progress = capsys.readouterr()
    assert output == ""
    assert "downloaded 40 of 100 MB" in progress
    assert len(progress.splitlines()) < 10
    assert ControlPlane().binary("etcd") == etcd
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar(downloader, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    ControlPlane().binary("etcd")
    assert "100.0/100.0 MB" in capsys.readouterr().err


def test_of_two_installs_at_once_one_waits_for_the_other(downloader, monkeypatch):
    said = []
    monkeypatch.setattr(_install, "say", said.append)
    (downloader / "hold").touch()
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(ControlPlane().binary, "etcd")
            wait_until((downloader / "calls").exists)
            second = pool.submit(ControlPlane().binary, "etcd")
            wait_until(lambda: any(message.startswith("Waiting") for message in said), timeout=5)
        finally:
            (downloader / "hold").unlink()
    assert first.result() == second.result()
    assert (downloader / "calls").read_text() == "1.34.3\n"


def test_a_broken_install_is_never_taken_for_a_whole_one(downloader, cache):
    (downloader / "ending").write_text("sys.exit('out of luck')")
    with pytest.raises(StandfastError, match=r"the installer exited with status 1\. out of luck"):
        ControlPlane().binary("etcd")
    assert not folders(cache)

    (downloader / "ending").unlink()
    [lock] = cache.iterdir()
    lock.with_suffix(".partial-powercut").mkdir()
    etcd = ControlPlane().binary("etcd")
    assert folders(cache) == [etcd.parents[1]]

    etcd.unlink()
    with pytest.raises(StandfastError, match=r"no executable etcd\. Remove that folder"):
        ControlPlane().binary("etcd")


def test_an_unknown_version_is_answered_with_the_known_ones(downloader):
    (downloader / "ending").write_text("print(json.dumps({'versions': ['1.33.4', '1.34.3']}))")
    with pytest.raises(UsageError, match=r"no Kubernetes 1\.2 .* Choose one of 1\.33\.4, 1\.34\.3"):
        ControlPlane(version="1.2").binary("etcd")


def test_settings_choose_the_version_and_the_cache(downloader, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDFAST_CACHE", str(tmp_path / "chosen"))
    monkeypatch.setenv("STANDFAST_KUBERNETES_VERSION", "v1.33")
    assert ControlPlane().binary("etcd").is_relative_to(tmp_path / "chosen")
    ControlPlane(version="1.32.3").binary("etcd")
    assert (downloader / "calls").read_text().split() == ["1.33", "1.32.3"]


def test_a_cache_that_cannot_be_written_names_the_setting(cache):
    cache.touch()
    with pytest.raises(StandfastError, match="Set STANDFAST_CACHE to a writable folder"):
        ControlPlane().binary("etcd")


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(StandfastError, match=r"missing: rattler.*pip install '\.\[cluster\]'"):
        ControlPlane().binary("etcd")


def test_the_users_own_binaries_need_no_network_and_no_installer(monkeypatch, tmp_path, cache):
    (tmp_path / "etcd").touch(0o755)
    monkeypatch.setenv("STANDFAST_BINARIES", ".")
    program = f"import sys; sys.modules.update(rattler=None, rich=None, cryptography=None); {FIND_ETCD}"
    found = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True, timeout=30)
    assert found == f"{tmp_path / 'etcd'}\n"
    assert not cache.exists()


def test_those_missing_from_the_users_own_binaries_are_named(monkeypatch, tmp_path):
    (tmp_path / "etcd").touch(0o755)
    (tmp_path / "kube-apiserver").touch(0o644)
    monkeypatch.setenv("STANDFAST_BINARIES", str(tmp_path))
    with pytest.raises(UsageError, match=r"no executable kube-apiserver, kube-scheduler\. "):
        ControlPlane(scheduler=True).start()
