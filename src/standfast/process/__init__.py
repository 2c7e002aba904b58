"""Child processes and folders that cannot outlive this process, even when it is killed."""

from standfast.process.child import PIPE, ChildProcess, ScratchFolder, describe_exit
from standfast.process.group import ProcessGroup
from standfast.process.supervisor import Supervisor

__all__ = ["PIPE", "ChildProcess", "ProcessGroup", "ScratchFolder", "Supervisor", "describe_exit"]
