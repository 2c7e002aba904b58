"""Carries out a Dockerfile with no container tool. Each stage is a folder, which commands enter by chroot.

The base image is a stand-in: this machine's system folders, Python and pip, read-only, and no /etc/passwd.
Whatever a Dockerfile says that is not known here fails the test.
"""

import json
import os
import re
import shlex
import shutil
import string
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

_SYSTEM = ["/usr", "/bin", "/lib", "/lib64", sys.base_prefix]
_DEVICES = ["/dev/null", "/dev/urandom", "/proc"]


def can_enter_a_root():
    is_root = os.geteuid() == 0 and shutil.which("unshare") and shutil.which("chroot")
    return is_root and subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


def write_index(lock, folder):
    """A package index of the locked packages as they are installed here, so that a build needs no network."""
    for line in lock.read_text().splitlines():
        if line.startswith("#") or ((pin := Requirement(line)).marker and not pin.marker.evaluate()):
            continue
        package = distribution(pin.name)
        wheel = folder / pin.name / f"{pin.name.replace('-', '_')}-{package.version}-py3-none-any.whl"
        wheel.parent.mkdir(parents=True)
        wheel.with_name("index.html").write_text(f'<!DOCTYPE html><a href="{wheel.name}">wheel</a>')
        with zipfile.ZipFile(wheel, "w") as archive:
            for file in package.files:
                if not {"..", "__pycache__"} & set(file.parts):
                    archive.write(file.locate(), file)


def is_ignored(path, dockerignore):
    """As Docker decides it: the last pattern counts that matches the path or a folder above it."""
    ignored = False
    for line in dockerignore.splitlines():
        if line and not line.startswith("#"):
            assert re.fullmatch(r"!?(\*\*/)?(?!.*\*\*)[\w.*-]+", line), line
            pattern = re.escape(line.lstrip("!")).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
            if re.fullmatch(f"{pattern}(/.*)?", str(path)):
                ignored = not line.startswith("!")
    return ignored


class Stage:
    def __init__(self, root):
        self.root = root
        self.env = {"PATH": "/base/bin:/usr/bin:/bin"}
        self.workdir, self.user, self.cmd = "/", "0:0", []
        for folder in ("/base/bin", "/tmp"):
            self.at(folder).mkdir(parents=True)
        self.at("/base/bin/python").symlink_to(Path(sys.executable).resolve())
        self.at("/base/bin/pip").write_text('#!/bin/sh\nexec python /base/pip/__pip-runner__.py "$@"\n')
        self.at("/base/bin/pip").chmod(0o755)

    def at(self, path):
        return self.root / os.path.join(self.workdir, path).lstrip("/")  # noqa: PTH118

    def entry(self, *, mounts=(), env=None, user=None, read_only=False):
        """What to put before a command, to run it in here. Its mounts are its own, and end with it."""
        shared = {path: path for path in (*_SYSTEM, *_DEVICES) if Path(path).exists()}
        shared["/base/pip"] = Path(find_spec("pip").origin).parent
        steps = [["mount", "--bind", "-o", "ro", self.root, self.root]] if read_only else []
        for target, source in (shared | dict(mounts)).items():
            (self.at(target) if Path(source).is_dir() else self.at(target).parent).mkdir(
                parents=True, exist_ok=True
            )
            if not self.at(target).exists():
                self.at(target).touch()
            steps.append(["mount", "--rbind", "-o", "ro", source, self.at(target)])
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items()]
        enter = ["exec", "chroot", f"--userspec={user or self.user}", "--groups=", self.root]
        steps.append([*enter, "/usr/bin/env", "-i", "-C", self.workdir, *variables])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "sh", "-c", f'{script} "$@"', "sh"]


def build(project, scratch, index):
    """The last stage. A named build context is the one in the Dockerfile's first line."""
    dockerfile, dockerignore = ((project / name).read_text() for name in ("Dockerfile", ".dockerignore"))
    example = shlex.split(dockerfile.splitlines()[0])
    contexts = dict(
        example[at + 1].split("=", 1) for at, word in enumerate(example) if word == "--build-context"
    )

    def left_out(folder, names):
        return [name for name in names if is_ignored(Path(folder, name).relative_to(project), dockerignore)]

    sources = {"": shutil.copytree(project, scratch / "context", ignore=left_out)}
    for number, line in enumerate(dockerfile.splitlines()):
        match shlex.split(line, comments=True):
            case []:
                pass
            case ["FROM", image, *alias] if image.startswith("python:"):
                stage = Stage(scratch / f"stage-{number}")
                sources |= {f"--from={name}": stage.root for name in alias[1:]}
            case ["COPY", *origin, source, target]:
                source = sources[" ".join(origin)] / source.lstrip("/")
                (shutil.copytree if source.is_dir() else shutil.copy)(
                    source, stage.at(target), **({"symlinks": True} if source.is_dir() else {})
                )
            case ["RUN", *_]:
                context, target, command = re.fullmatch(
                    r'RUN (?:--mount=type=bind,from=(\w+),target="(.+?)",rw )?(.+)', line
                ).groups()
                mounts = {"/index": index} | ({target: contexts[context]} if context else {})
                entry = stage.entry(mounts=mounts, env={"PIP_INDEX_URL": "file:///index"})
                subprocess.run([*entry, "sh", "-c", command], check=True, timeout=150, umask=0o077)
            case ["ENV", *settings]:
                pairs = (string.Template(each).substitute(stage.env).split("=", 1) for each in settings)
                stage.env |= dict(pairs)
            case ["WORKDIR", stage_folder]:
                stage.workdir = stage_folder
            case ["USER", user]:
                stage.user = user
            case ["CMD", *_]:
                stage.cmd = json.loads(line.removeprefix("CMD"))
            case _:
                raise AssertionError(f"This stand-in cannot carry out: {line}")
    return stage
