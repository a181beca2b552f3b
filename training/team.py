"""The processes that share one command: one alone, or as many as torchrun has started."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from evorl.policy.devices import has_fast_bf16
from evorl.spec.progress import with_progress
from evorl.training.settings import Resources

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE = timedelta(hours=24)  # the others wait while one decodes, draws or saves


class Team:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._state = PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE)
        self.rank: int = self._state.process_index
        self.size: int = self._state.num_processes
        self.device: torch.device = self._state.device
        self.local_rank: int = self._state.local_process_index
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self.cores = max(1, len(os.sched_getaffinity(0)) // self.local_size)
        self.has_gpu = self.device.type == "cuda"
        self.has_bf16 = has_fast_bf16(self.device)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def memory_bytes(self) -> int:
        """The least that any process's device has. A policy server may be using part of a GPU."""
        if self.has_gpu:
            gc.collect()
            torch.cuda.empty_cache()
            return min(self.gather([torch.cuda.mem_get_info()[0]]))
        whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return min(self.gather([whole // self.local_size]))

    def half_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.has_bf16)

    def say(self, text: str) -> None:
        if self.is_main:
            print(text, flush=True)

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        return with_progress(items, title, total) if self.is_main else iter(items)

    def wait(self) -> None:
        self._state.wait_for_everyone()

    def from_main(self, work: Callable[[], Result]) -> Result:
        """The main process does it, and all get the result."""
        result: Result = broadcast_object_list([work() if self.is_main else None])[0]
        return result

    def gather(self, items: list[Item]) -> list[Item]:
        return list(gather_object(items))

    def threaded(
        self, work: Callable[[Item], Result], items: Sequence[Item], title: str
    ) -> list[Result]:
        with ThreadPoolExecutor(self.cores) as pool:
            try:
                return list(self.track(pool.map(work, items), title, len(items)))
            finally:
                pool.shutdown(cancel_futures=True)

    def share_out(
        self, work: Callable[[Item], Result], items: Sequence[Item], title: str
    ) -> list[Result]:
        """Each item is done by one process, and all get every result, in order."""
        done = self.gather([self.threaded(work, items[self.rank :: self.size], title)])
        return [done[at % self.size][at // self.size] for at in range(len(items))]
