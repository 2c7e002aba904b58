"""Folders that stand in for images, so that manifests written for a real cluster run unchanged."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from standfast.kinds.core_v1 import Container, Pod, SecurityContext
from standfast.node.pods.admission import Identity


def stand_in(pod: Pod, images: Mapping[str, Path], agent: Identity) -> list[str]:
    """Has each container of such an image run in its folder, as the agent's user. Gives their names."""
    names = []
    for container in (*(pod.spec.init_containers or ()), *pod.spec.containers):
        image = container.image or ""
        if folder := images.get(image) or images.get(re.sub(r"(:[^/:@]+)?(@.*)?$", "", image, count=1)):
            container.working_dir = container.working_dir or str(folder)
            # No other user is sure to reach the folder, or the programs on the agent's PATH.
            container.security_context = replace(
                container.security_context or SecurityContext(),
                run_as_user=agent.uid,
                run_as_group=agent.gid,
                run_as_non_root=False,
            )
            names.append(container.name)
    return names


def image_hint(container: Container) -> str:
    """For a container that fails, and may have counted on its image's files or user."""
    if container.working_dir or container.image in (None, "", "none"):
        return ""
    return (
        f" No image is pulled. To run {container.image} in a folder and as your own user, give "
        f"`standfast cluster --node` or `standfast node --name` the flag --image {container.image}=FOLDER."
    )
