"""This CPU as a device: object files linked into the process and run by a native thread pool."""

from xeflash_runtime.host.threads import get_num_threads, set_num_threads

__all__ = ["get_num_threads", "set_num_threads"]
