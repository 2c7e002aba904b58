"""What is exported is promised for good, so each name is here on purpose."""

import importlib

import pytest

PUBLIC = {
    "standfast": "Admission BlockingClient BlockingContext BlockingTaskContext Client Context Denied "
    "LeadershipLost Model Operator Progress Ref Resource RunningOperator "
    "Stalled StandfastError Status TaskContext Waiting lead metadata_only uncached",
    "standfast.client": "AlreadyExists ApiError Change Client CommandFailed Conflict EvictionBlocked "
    "ExecResult Forbidden Invalid KindNotServed NotFound PortForward Unavailable tls_context",
    "standfast.controllers.etcd": "EtcdMembership operator",
    "standfast.controllers.templates": "ClusterTemplateConfig TemplateConfig operator_for",
    "standfast.kinds": "Condition InvalidObject Model ObjectMeta OwnerReference Progress Resource Status "
    "immutable keyed_by kind_named kind_of rule",
    "standfast.testing": "Cluster ControlPlane Drills Exchange FaultProxy Outcome Running",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_exports(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(hasattr(module, each) for each in module.__all__)
