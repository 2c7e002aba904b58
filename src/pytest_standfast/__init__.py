"""standfast's pytest fixtures.

pytest loads this in every run. It lives outside the `standfast` package, whose import takes a noticeable
time, and imports that only inside the fixtures.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from standfast.testing import Cluster, ControlPlane


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "standfast_controller_manager",
        "run kube-controller-manager, for garbage collection and the built-in workloads",
        type="bool",
        default=False,
    )
    parser.addini("standfast_kubernetes_version", "the Kubernetes version of the `cluster` fixture")


@pytest.fixture(scope="session")
def standfast_control_plane(pytestconfig: pytest.Config) -> Iterator[ControlPlane]:
    """The control plane behind `cluster`. Override this fixture to start it in your own way."""
    from standfast import StandfastError
    from standfast.testing import ControlPlane

    try:
        plane = ControlPlane(
            controller_manager=pytestconfig.getini("standfast_controller_manager"),
            version=pytestconfig.getini("standfast_kubernetes_version") or None,
        ).start()
    except StandfastError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    yield plane
    plane.stop()


try:
    import pytest_asyncio
except ImportError:

    @pytest.fixture(name="cluster")
    def no_cluster() -> None:
        """Needs pytest-asyncio."""
        pytest.fail("The `cluster` fixture needs pytest-asyncio, which standfast's `test` extra has.", False)

else:

    @pytest_asyncio.fixture
    async def cluster(
        standfast_control_plane: ControlPlane, tmp_path_factory: pytest.TempPathFactory
    ) -> AsyncIterator[Cluster]:
        """A new namespace on a real API server, in which to run operators."""
        from standfast.testing.fixture.cluster import open_cluster

        async with open_cluster(standfast_control_plane, tmp_path_factory.mktemp("cluster")) as opened:
            with pytest.MonkeyPatch.context() as environment:
                # What the test or a handler starts must not reach the user's real cluster.
                environment.setenv("KUBECONFIG", str(opened.kubeconfig))
                yield opened
