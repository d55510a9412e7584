"""The `plimsoll` command: this process becomes the executable that the wheel holds."""

import os
import signal
import sys

# Debian's, Fedora's and SUSE's. The wheel's OpenSSL and libcurl know only their own system's.
CA_BUNDLES = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
]


def main() -> None:
    if bundle := next(filter(os.path.exists, CA_BUNDLES), None):
        os.environ.setdefault("SSL_CERT_FILE", bundle)
    # Python ignores these, and the executable would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    executable = os.path.join(os.path.dirname(__file__), "bin", "plimsoll")
    os.execv(executable, ["plimsoll", *sys.argv[1:]])


if __name__ == "__main__":
    main()
