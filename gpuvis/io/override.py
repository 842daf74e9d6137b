"""Changing a library's process-wide setting during a call, from any number of threads."""

import threading
from collections.abc import Callable


class Override[Value]:
    """A context in which a setting is `value`, if `needed` holds for the program's own.

    The last thread to leave puts the program's own back, unless the program has since set another.
    It is the last resort, for a library that takes no argument in place of the setting.
    """

    def __init__(
        self,
        read: Callable[[], Value],
        write: Callable[[Value], object],
        value: Value,
        needed: Callable[[Value], bool],
    ) -> None:
        self._read, self._write, self._value, self._needed = read, write, value, needed
        self._lock = threading.Lock()
        self._inside = 0
        self._replaced: list[Value] = []  # at most one

    def own(self) -> Value:
        """The program's own setting, also while it is overridden."""
        with self._lock:
            now = self._read()
            return self._replaced[0] if self._replaced and now == self._value else now

    def __enter__(self) -> None:
        with self._lock:
            if self._needed(own := self._read()):
                self._replaced = [own]
                self._write(self._value)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._replaced and not self._inside:
                own = self._replaced.pop()
                if self._read() == self._value:
                    self._write(own)
