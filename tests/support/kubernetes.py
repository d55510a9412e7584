"""A real kube-apiserver on loopback, and a stand-in for the kubelet that runs pods as processes."""

import base64
import contextlib
import http.client
import json
import secrets
import shutil
import socket
import ssl
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest
from support.cluster import PATIENCE_S, Argument, Process, run, wait_for
from support.machines import Machine

CHART = Path(__file__).parents[2] / "deploy/helm/plimsoll"


def need(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def run_helm(folder: Path, *arguments: Argument) -> subprocess.CompletedProcess[str]:
    """Reaches no cluster but that of `folder`/kubeconfig, and none of the user's settings."""
    need("helm")
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    own = ["env", "-i", f"HOME={folder}", str(shutil.which("helm")), "--kubeconfig", kubeconfig]
    result: subprocess.CompletedProcess[str] = run(*own, *arguments)
    return result


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class ApiServer:
    def __init__(self, folder: Path, port: int, token: str) -> None:
        self.folder, self._port, self._token = folder, port, token

    def request(self, path: str, body: Any = None) -> tuple[int, Any]:
        context = ssl.create_default_context(cafile=self.folder / "server.crt")
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._port, context=context, timeout=PATIENCE_S
        )
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def call(self, path: str, body: Any = None) -> Any:
        status, answer = self.request(path, body)
        assert status < 300, answer
        return json.loads(answer)

    def is_ready(self) -> bool:
        with contextlib.suppress(OSError):
            return self.request("/readyz")[0] == 200
        return False

    def items(self, namespace: str, group: str, kind: str) -> dict[str, Any]:
        found = self.call(f"/{group}/namespaces/{namespace}/{kind}")["items"]
        return {item["metadata"]["name"]: item for item in found}

    def helm(self, *arguments: Argument) -> str:
        result = run_helm(self.folder, *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@contextlib.contextmanager
def api_server(folder: Path) -> Iterator[ApiServer]:
    need("helm", "etcd", "kube-apiserver")
    client_port, peer_port, port = free_ports(3)
    token = secrets.token_hex(16)
    key, certificate, tokens = folder / "server.key", folder / "server.crt", folder / "tokens.csv"
    tokens.write_text(f"{token},admin,1,system:masters\n")
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext"
    run(*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    store, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    etcd = f"""etcd --data-dir={folder}/etcd --listen-client-urls={store}
        --advertise-client-urls={store} --listen-peer-urls={peer}
        --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    # No controller runs, so there is no default service account to admit pods with.
    apiserver = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none
        --tls-cert-file={certificate} --tls-private-key-file={key} --token-auth-file={tokens}
        --service-account-key-file={key} --service-account-signing-key-file={key}
        --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/24
        --disable-admission-plugins=ServiceAccount"""
    with Process(*etcd.split()), Process(*apiserver.split()) as process:
        server = ApiServer(folder, port, token)
        wait_for(lambda: process.popen.poll() is not None or server.is_ready())
        assert process.popen.poll() is None, process.log
        yield server


class Pod:
    """Gives a pod's one container its command, environment, user and volumes on a Machine."""

    def __init__(
        self,
        spec: Any,
        machine: Machine,
        folder: Path,
        secrets: Mapping[str, Any],
        claims: Mapping[str, Path],
        config_maps: Mapping[str, Any],
    ) -> None:
        self._config_maps = config_maps
        (self._container,) = spec["containers"]
        self._machine, self._secrets, self._claims = machine, secrets, claims
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        mounts = {
            mount["mountPath"]: self._fill(volumes.get(mount["name"], {}), folder / mount["name"])
            for mount in self._container.get("volumeMounts", [])
        }
        self.command = [
            *machine.prefix(mounts, spec["securityContext"]["runAsUser"]),
            *["env", "-i", "-C", "/", "PATH=/run/bin:/usr/bin:/bin"],
            *[f"{each['name']}={self._value_of(each)}" for each in self._container["env"]],
            *self._container["command"],
            *self._container["args"],
        ]

    def passes(self, probe: str) -> bool:
        """As the kubelet asks: at the pod's address, with no key and no check of a certificate."""
        get = self._container[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        url = f"{get['scheme']}://{self._machine.address}:{ports[get['port']]}{get['path']}"
        curl = ["curl", "--fail", "--insecure", "--noproxy", "*", url]
        return bool(run("ip", "netns", "exec", self._machine.namespace, *curl).returncode == 0)

    def _value_of(self, variable: Any) -> str:
        if "value" in variable:
            return str(variable["value"])
        source = variable["valueFrom"]["secretKeyRef"]
        return base64.b64decode(self._secrets[source["name"]]["data"][source["key"]]).decode()

    def _fill(self, volume: Any, folder: Path) -> Path:
        if (claim := volume.get("persistentVolumeClaim", {}).get("claimName")) in self._claims:
            return self._claims[claim]
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        if config := volume.get("configMap"):
            for name, text in self._config_maps[config["name"]]["data"].items():
                (folder / name).write_text(text)
        if secret := volume.get("secret"):
            data = self._secrets[secret["secretName"]]["data"]
            for item in secret.get("items", [{"key": key, "path": key} for key in data]):
                (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        return folder
