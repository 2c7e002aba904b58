"""The etcd controller, with a resync of 2 s instead of a minute."""

from standfast import Operator
from standfast.controllers.etcd import EtcdMembership, controller
from standfast.kinds.core_v1 import ConfigMap

operator = Operator("etcd-membership")
operator.reconcile(EtcdMembership, owns=[ConfigMap], resync=2)(controller.keep_membership)
