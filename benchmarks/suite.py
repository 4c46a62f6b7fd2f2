"""The asv suite: bregcore's time and peak memory on every case."""

from typing import ClassVar

from .cases import ALL_CASES


class _Cases:
    param_names: ClassVar = ["case"]
    timeout = 300

    def setup(self, name: str) -> None:
        self.run = ALL_CASES[name].make().ours

    def time_run(self, name: str) -> None:
        self.run()

    def peakmem_run(self, name: str) -> None:
        self.run()


class Quick(_Cases):
    params: ClassVar = [name for name, case in ALL_CASES.items() if case.quick]


class Full(_Cases):
    params: ClassVar = [name for name, case in ALL_CASES.items() if not case.quick]
