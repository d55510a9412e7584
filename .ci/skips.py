"""Fails if a test was skipped for a reason that CI does not allow: skips.py JUNIT_FILE..."""

import os
import re
import shutil
import sys
from xml.etree import ElementTree

# What a skip's message must contain, and why CI may lack that.
ALLOWED = {
    "no usable GPU": "few CI machines have a card",
    "too large for the model of a card": "it needs a real card",
    "this CPU": "the instruction set is the machine's",
    "only x86-64 has several builds": "the architecture is the machine's",
    "this disk has room": "it needs a disk smaller than the largest file that a hub may list",
    "PLIMSOLL_TEST_DATA": "the repository does not hold third-party data",
    "cannot be downloaded": "the hub is another's service",
}
if os.geteuid() != 0:
    ALLOWED["namespace|promtool"] = "only root makes namespaces and unpacks promtool"
if not shutil.which("micromamba"):
    ALLOWED["is not on PATH"] = "the reference programs come from conda-forge"
if not shutil.which("nvcc"):
    ALLOWED["this build has no CUDA"] = "there is no toolkit"


def unexpected_skips(junit_file: str) -> list[str]:
    found = []
    for case in ElementTree.parse(junit_file).iter("testcase"):
        skip = case.find("skipped")
        if skip is None:
            continue
        # pytest gives the reason as the message, and CTest in the test's output.
        reason = f"{skip.get('message', '')} {case.findtext('system-out', '')}"
        if not any(re.search(pattern, reason) for pattern in ALLOWED):
            found.append(f"{case.get('name')}: {reason.strip()}")
    return found


def main() -> int:
    found = [skip for file in sys.argv[1:] for skip in unexpected_skips(file)]
    for skip in found:
        print(f"Skipped, which CI does not allow: {skip}")
    if found:
        print("Install what the test needs, or list the reason in .ci/skips.py.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
