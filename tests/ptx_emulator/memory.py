"""Global and shared memory. `threads` are positions in the batch, with one address each."""

import numpy as np

from xeflash_runtime.artifact import Error

BUFFER_SHIFT = 40
_NOBODY, _SEVERAL = -1, -2


def _spans(addresses, size):
    if (addresses % size).any():
        raise Error(f"an access of {size} bytes is misaligned")
    return addresses[:, None] + np.arange(size)


class Global:
    """An address is a buffer's position among the arguments, from 1, and then an offset."""

    def __init__(self, arguments):
        self.arguments = arguments

    def _places(self, addresses, size):
        numbers = addresses >> BUFFER_SHIFT
        for number in np.unique(numbers):
            buffer = self.arguments[number - 1] if 0 < number <= len(self.arguments) else None
            chosen = numbers == number
            spans = _spans(addresses[chosen] - (number << BUFFER_SHIFT), size)
            if not hasattr(buffer, "data") or spans.max() >= len(buffer.data):
                raise Error("a global access is out of bounds")
            yield buffer, chosen, spans

    def load(self, threads, addresses, size):
        data = np.zeros((len(addresses), size), "u1")
        for buffer, chosen, spans in self._places(addresses, size):
            data[chosen] = buffer.data[spans]
        return data

    def store(self, threads, addresses, data):
        for buffer, chosen, spans in self._places(addresses, data.shape[1]):
            if not buffer.writable or (buffer.valid is not None and not buffer.valid[spans].all()):
                raise Error("a store is outside its view")
            buffer.data[spans] = data[chosen]


class Shared:
    """Remembers who has touched each byte since the block's last barrier."""

    def __init__(self, blocks, block_size, size):
        self.block_size, self.size = block_size, size
        self.data = np.full((blocks, size), 0xFF, "u1")
        self.writer, self.reader = np.full((2, blocks, size), _NOBODY, "i2")
        self.in_flight = np.zeros((blocks, size), bool)

    def _places(self, threads, addresses, size):
        if len(addresses) and not (addresses.min() >= 0 and addresses.max() + size <= self.size):
            raise Error("a shared access is out of bounds")
        places = (threads // self.block_size)[:, None], _spans(addresses, size)
        self._alone(self.writer[places], threads)
        if self.in_flight[places].any():
            raise Error("shared memory is used while a copy to it is in flight")
        return places

    def _alone(self, earlier, threads):
        if ((earlier != _NOBODY) & (earlier != threads[:, None])).any():
            raise Error("a race in shared memory")

    def load(self, threads, addresses, size):
        places = self._places(threads, addresses, size)
        self.reader[places] = _SEVERAL
        return self.data[places]

    def store(self, threads, addresses, data, in_flight=False):
        places = self._places(threads, addresses, data.shape[1])
        self._alone(self.reader[places], threads)
        self.data[places], self.writer[places] = data, threads[:, None]
        self.in_flight[places] = in_flight

    def wait(self, active):
        self.in_flight &= ~active[self.writer]

    def barrier(self, blocks):
        self.reader[blocks] = _NOBODY
        self.writer[blocks[:, None] & ~self.in_flight] = _NOBODY
