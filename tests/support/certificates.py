"""Certificates made by the `openssl` program."""

import subprocess
from pathlib import Path

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def openssl(*arguments: str | Path) -> None:
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)


class Authority:
    def __init__(self, folder: Path, name: str) -> None:
        self.cert = folder / f"{name}.crt"
        self._key = folder / f"{name}.key"
        outputs: list[str | Path] = ["-keyout", self._key, "-out", self.cert]
        openssl("req", "-x509", *NEW_KEY, "-subj", f"/CN={name}", *outputs)

    def issue(self, name: str, hosts: str = "DNS:unused", days: int = 2) -> tuple[Path, Path]:
        """A certificate and its key. Negative `days` make one that has expired."""
        cert, key, request = (self.cert.with_name(f"{name}.{e}") for e in ["crt", "key", "csr"])
        subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={hosts}"]
        openssl("req", *NEW_KEY, *subject, "-keyout", key, "-out", request)
        signer: list[str | Path] = ["-CA", self.cert, "-CAkey", self._key, "-days", str(days)]
        openssl("x509", "-req", "-in", request, "-copy_extensions", "copy", *signer, "-out", cert)
        return cert, key


def identity_flags(pair: tuple[Path, Path]) -> list[str | Path]:
    return ["--tls-cert", pair[0], "--tls-key", pair[1]]
