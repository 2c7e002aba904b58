"""A ServiceAccount that has only the rights a test grants it."""

import subprocess
import uuid

from tests.harness.proxy import kubeconfig_for

RBAC = "rbac.authorization.k8s.io"


class Account:
    def __init__(self, client, namespace, kubeconfig):
        self.kubeconfig = kubeconfig
        self._client = client
        self._namespace = namespace

    @classmethod
    async def create(cls, plane, client, namespace, folder):
        await client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "limited"}})
        kubectl = [
            plane.binary("kubectl"),
            "--kubeconfig",
            plane.kubeconfig,
            "--cache-dir",
            folder,
            "-n",
            namespace,
        ]
        token = subprocess.check_output([*kubectl, "create", "token", "limited"], text=True, timeout=30)
        path = kubeconfig_for(
            folder / "limited.kubeconfig", plane.server, {"token": token.strip()}, plane.ca_file
        )
        return cls(client, namespace, path)

    async def grant(self, group, resources, verbs):
        name = uuid.uuid4().hex
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
        rules = [{"apiGroups": [group], "resources": resources, "verbs": verbs}]
        await self._client.create({**common, "kind": "Role", "rules": rules})
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "limited", "namespace": self._namespace}],
        }
        await self._client.create({**common, "kind": "RoleBinding", **binding})
