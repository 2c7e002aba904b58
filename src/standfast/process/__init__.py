"""Child processes and folders that cannot outlive this process, even when it is killed."""

from standfast.process._child import PIPE, ChildProcess, describe_exit
from standfast.process._scratch import ScratchFolder

__all__ = ["PIPE", "ChildProcess", "ScratchFolder", "describe_exit"]
