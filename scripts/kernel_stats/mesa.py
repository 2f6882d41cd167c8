"""A private copy of Mesa's Vulkan drivers and no-op DRM shims, in the user's cache folder.

The packages are Debian sid's, which has the shims and the newest compilers. They are
unpacked, not installed, and come with sid's C library.
"""

import fcntl
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from . import apt
from .errors import StatsError, output_of

PACKAGES = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan-dev"]


@dataclass(frozen=True)
class Mesa:
    root: Path
    """The folder into which the packages were unpacked."""

    @property
    def version(self) -> str:
        return (self.root / "version").read_text().strip()

    @property
    def headers(self) -> Path:
        return self.root / "usr/include"

    @property
    def libraries(self) -> Path:
        return self.find("usr/lib/*/libvulkan.so.1").parent

    @property
    def dynamic_linker(self) -> Path:
        """Sid's ld.so. A program that loads these drivers must start under it, to get their C library."""
        return self.find("usr/lib/*/ld-linux*.so.*")

    def driver_manifest(self, driver: str) -> Path:
        return self.find(f"usr/share/vulkan/icd.d/{driver}_icd*.json")

    def drm_shim(self, kernel_driver: str) -> Path:
        return self.find(f"usr/lib/*/lib{kernel_driver}_noop_drm_shim.so")

    def find(self, pattern: str) -> Path:
        for path in sorted(self.root.glob(pattern)):
            return path
        raise StatsError(f"the cached Mesa lacks {pattern}; remove {self.root} to download it again")


def cache_folder() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home).absolute() / "minke/kernel-stats"


def installed() -> Mesa:
    """The cached Mesa, which is downloaded first if it is not there."""
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    root = cache / "mesa"
    with (cache / "lock").open("w") as lock:
        # Another run may be installing at this moment.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            print(f"Downloading Mesa from Debian sid into {root}", file=sys.stderr)
            install(root, staging=cache / "partial")
    return Mesa(root)


def install(root: Path, staging: Path) -> None:
    """Fills `root` by one rename at the end, so that an interrupted install never looks finished."""
    shutil.rmtree(staging, ignore_errors=True)
    unpacked = staging / "unpacked"
    unpacked.mkdir(parents=True)
    for archive in apt.download(PACKAGES, staging / "apt"):
        dpkg_deb("--extract", archive, unpacked)
        if archive.name.startswith("mesa-vulkan-drivers_"):
            debian_version = dpkg_deb("--field", archive, "Version")
            upstream_version = debian_version.rsplit("-", 1)[0]
            (unpacked / "version").write_text(upstream_version)
    unpacked.rename(root)
    shutil.rmtree(staging)


def dpkg_deb(action: str, archive: Path, argument: str | Path) -> str:
    return output_of(
        ["dpkg-deb", action, archive, argument],
        f"cannot unpack {archive.name}",
        "check the free disk space, and run again",
    )
