"""The tenant example, with a server on which a database takes until the test says go."""

from examples.tenant_database import Server, operator
from tests.harness.scripted import block_until_go, note

__all__ = ["operator"]

ensure = Server.ensure


def ensure_slowly(*arguments):
    note("creating")
    block_until_go()
    ensure(*arguments)
    note("created")


Server.ensure = ensure_slowly
