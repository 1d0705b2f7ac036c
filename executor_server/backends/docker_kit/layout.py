"""Where things are in every toolcell image."""

KIT = "/cell/kit"
KIT_PYTHON = (f"{KIT}/ld.so", "--library-path", f"{KIT}/lib", f"{KIT}/bin/python3")
SECCOMP = f"{KIT}/seccomp.bpf"
# /cell/packages is a link to PACKAGES. In a session's cell, VOLUME is a volume of its own.
VOLUME = "/cell/volume"
PACKAGES = f"{VOLUME}/packages"
USER = 61000
