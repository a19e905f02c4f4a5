"""Exit with a one-line message on a platform without the pinned torch, where pip would print a long error.

This script runs on any Python 3.
"""

import platform
import sys


def find_unmet_requirement(python_version, system, machine, macos_version):
    """Return the first requirement that the platform does not meet, with its remedy, or None."""
    if tuple(python_version[:2]) != (3, 15):
        return "Python 3.15. Name it, as in: make run PYTHON=python3.15"
    if system == "Darwin" and (machine != "arm64" or int(macos_version.split(".")[0]) < 14):
        return "macOS 14 or newer on Apple silicon, with a native Python. On another Mac, use: docker compose up -d"
    if system not in ("Linux", "Darwin"):
        return "Linux or macOS. On Windows, use WSL or: docker compose up -d"
    return None


if __name__ == "__main__":
    requirement = find_unmet_requirement(sys.version_info, platform.system(), platform.machine(), platform.mac_ver()[0])
    sys.exit(requirement and "nextbar needs " + requirement)
