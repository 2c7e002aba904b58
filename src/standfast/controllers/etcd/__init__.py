"""Keeps an etcd cluster's membership as declared: `standfast run standfast.controllers.etcd`."""

from standfast.controllers.etcd.controller import operator
from standfast.controllers.etcd.kind import EtcdMembership

__all__ = ["EtcdMembership", "operator"]
