"""Podman with a store of its own, and an image that is made of this machine's programs."""

import re
import subprocess
import tarfile

from tests.support.real.programs import require


def container_settings(folder):
    engine = [
        str(require("podman", package="podman")),
        "--runtime",
        str(require("runc", package="runc", folders=["/usr/sbin"])),
    ]
    engine += ["--root", str(folder / "s"), "--runroot", str(folder / "r"), "--storage-driver", "vfs"]
    engine += ["--cgroup-manager", "cgroupfs", "--events-backend", "none"]
    names = ("sh", "bash", "sleep", "cat", "yes", "setsid", "env", "tail", "ls", "head", "mv", "rm", "ln", "curl")
    programs = {name: require(name, package=name) for name in names}
    libraries = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
    with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
        for name, path in programs.items():
            image.add(path, f"bin/{name}")
        for path in set(re.findall(r"(/\S+) \(0x", libraries)):
            image.add(path)
    subprocess.run([*engine, "import", "--quiet", folder / "image.tar", "localhost/shell"], check=True)
    # As root it would raise these limits, which a CI job may not.
    limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
    return {"backend": "container", "image": "localhost/shell", "engine": engine, "engine_args": limits}
