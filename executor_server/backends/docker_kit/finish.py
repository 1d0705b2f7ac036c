"""The last step of each image: gives it a cell's layout, and runs the runtime's `prepare`."""

import compileall
import os
import shutil
import subprocess
import sys
from importlib import import_module


def main() -> None:
    layout = import_module("layout")
    user = layout.USER
    for folder in ("/cell/prepared", layout.PACKAGES, "/scratch", "/etc", "/mnt"):
        os.makedirs(folder, exist_ok=True)
    os.chmod("/scratch", 0o777)  # runc gives a tmpfs the mode of the folder that it covers.
    os.chmod(layout.VOLUME, 0o755)  # A volume gets this owner and mode, so tools cannot write.
    if not os.path.lexists("/cell/packages"):  # The base may itself be a toolcell image.
        os.symlink(layout.PACKAGES, "/cell/packages")
    if prepare := sys.argv[1:]:
        subprocess.run(prepare, cwd="/cell/prepared", check=True)
    compileall.compile_dir("/cell/cellkit", quiet=2)
    # Harnesses run on the image's own Python, which may be another version.
    if python := shutil.which("python3"):
        subprocess.run([python, "-m", "compileall", "-qq", "/cell/cellkit", "/cell/builtin"])
    shutil.rmtree("/tmp", ignore_errors=True)
    os.symlink("scratch/tmp", "/tmp")
    if not os.path.lexists("/mnt/data"):  # Models expect their files there.
        os.symlink("/scratch/work", "/mnt/data")
    with open("/etc/passwd", "a") as passwd, open("/etc/group", "a") as group:
        passwd.write(f"tool:x:{user}:{user}::/scratch/home:/bin/sh\n")
        group.write(f"tool:x:{user}:\n")


if __name__ == "__main__":
    main()
