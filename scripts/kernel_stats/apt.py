"""Downloads packages of Debian sid from the machine's own mirror, leaving the machine's apt state alone."""

import platform
from pathlib import Path

from .errors import StatsError, output_of

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SUITE_ALIASES = {"oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}


def download(packages: list[str], state: Path) -> list[Path]:
    """Fetches packages and all that they depend on. apt keeps its lists and the files under `state`."""
    mirrors = debian_mirrors()
    apt_get = ["apt-get", "--quiet", "--config-file", str(write_configuration(state))]
    update(apt_get, mirrors, state / "sources.list")
    output_of(
        [*apt_get, "install", "--yes", "--download-only", "--no-install-recommends", *packages],
        "cannot download Mesa from Debian sid",
        "check the network and the free disk space, and run again",
    )
    return sorted((state / "cache/archives").glob("*.deb"))


def debian_mirrors() -> list[str]:
    """The addresses in apt's sources that serve Debian's main archive, in the sources' order."""
    # apt itself reads the sources, so one-line and deb822 files both count, even before a first update.
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    listing = output_of(
        ["apt-get", "indextargets", "--no-release-info", "--format", fields, "Identifier: Packages"],
        "cannot read apt's sources",
        "run this on Debian, or in a Debian container",
    )
    suites = SUITE_ALIASES | {platform.freedesktop_os_release().get("VERSION_CODENAME")}
    mirrors = []
    for line in listing.splitlines():
        suite, component, address = line.split(" ", 2)
        if suite in suites and component == "main" and address not in mirrors:
            mirrors.append(address)
    if not mirrors or not KEYRING.exists():
        raise StatsError(
            "apt has no source for Debian's main archive, or lacks debian-archive-keyring; "
            "add them, or run this in a Debian container"
        )
    return mirrors


def write_configuration(state: Path) -> Path:
    """Writes settings that apply on top of the machine's, which may name a proxy."""
    for folder in ["lists/partial", "cache/archives/partial", "empty"]:
        (state / folder).mkdir(parents=True)
    # With nothing listed as installed, apt fetches every dependency, down to the C library.
    (state / "status").touch()
    configuration = state / "apt.conf"
    configuration.write_text(f"""
        Dir::State "{state}";
        Dir::State::Lists "{state}/lists";
        Dir::State::status "{state}/status";
        Dir::Cache "{state}/cache";
        Dir::Cache::Archives "{state}/cache/archives";
        Dir::Log "{state}";
        Dir::Etc::SourceList "{state}/sources.list";
        Dir::Etc::SourceParts "{state}/empty";
        Dir::Etc::Preferences "{state}/preferences";
        Dir::Etc::PreferencesParts "{state}/empty";
        Acquire::Languages "none";
        #clear APT::Default-Release;
        // The machine's hooks would refresh system-wide caches.
        #clear APT::Update;
        #clear APT::Install;
    """)
    return configuration


def update(apt_get: list[str], mirrors: list[str], sources: Path) -> None:
    """Fetches sid's package list from the first mirror that has it under Debian's signature."""
    failures = []
    for mirror in mirrors:
        sources.write_text(f"deb [signed-by={KEYRING} target=Packages] {mirror} sid main\n")
        try:
            output_of(
                [*apt_get, "update", "--error-on=any"],
                "cannot get Debian sid's package list",
                "check the network, that apt's mirror has sid, and that debian-archive-keyring is current",
            )
            return
        except StatsError as failure:
            failures.append(failure)
    raise failures[0]
