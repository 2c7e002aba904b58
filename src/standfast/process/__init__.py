"""Child processes and folders that cannot outlive this process, even when it is killed."""

from standfast.process._child import PIPE, ChildProcess, describe_exit
from standfast.process._group import ProcessGroup
from standfast.process._scratch import ScratchFolder
from standfast.process._supervisor import Supervisor

__all__ = ["PIPE", "ChildProcess", "ProcessGroup", "ScratchFolder", "Supervisor", "describe_exit"]
