from tests.harness.release import release  # noqa: F401
