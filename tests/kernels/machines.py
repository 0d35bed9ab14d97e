"""Every way in which a program can be run here: in this process, under sanitizers, or emulated."""

import bisect
import ctypes
import struct
import subprocess

from numpy.lib.array_utils import byte_bounds


def _batches(program):
    return list(dict.fromkeys(batch for _, batch in program.steps))


def _merged(arrays):
    """The ranges of memory that they cover, with no slack for a stray access to hide in."""
    ranges = []
    for start, end in sorted(byte_bounds(array) for array in arrays if array.size):
        if ranges and start <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], end)
        else:
            ranges.append([start, end])
    return [tuple(each) for each in ranges]


def _extent(value):
    return ctypes.addressof(value), ctypes.addressof(value) + ctypes.sizeof(value)


def _pointers(value):
    """The address of each pointer in a struct, and where it points."""
    for name, kind in value._fields_:
        field = getattr(value, name)
        if kind is ctypes.c_void_p and field:
            yield ctypes.addressof(value) + getattr(type(value), name).offset, field
        elif isinstance(field, ctypes.Structure):
            yield from _pointers(field)


def _read(ranges):
    return [ctypes.string_at(start, end - start) for start, end in ranges]


def _write(ranges, contents):
    for (start, end), content in zip(ranges, contents, strict=True):
        ctypes.memmove(start, content, end - start)


def _results(program):
    return _merged(array for array in program.arrays if array.flags.writeable)


def replayer(command):
    """Runs a program through replay.c."""

    def run(program):
        batches = _batches(program)
        structs = [*(each for each, _ in program.steps), *(batch.struct for batch in batches)]
        lists = [array for batch in batches for array in batch.arrays.values()]
        regions = [_extent(program.listed), *map(_extent, structs)]
        regions += _merged(program.arrays) + _merged(lists)
        starts = sorted((start, index) for index, (start, _) in enumerate(regions))

        def locate(address):
            start, index = starts[max(bisect.bisect(starts, (address, len(regions))) - 1, 0)]
            return index, max(address - start, 0)

        pointers = [pair for each in [*program.listed, *structs] for pair in _pointers(each)]
        given = [struct.pack("<Q", len(regions))]
        given += [struct.pack("<Q", len(content)) + content for content in _read(regions)]
        given += [struct.pack("<Q", len(pointers))]
        given += [struct.pack("<4Q", *locate(at), *locate(target)) for at, target in pointers]
        done = subprocess.run(command, input=b"".join(given), capture_output=True, check=False)
        assert (done.returncode, done.stderr.decode()) == (0, "")

        offsets = [0]
        for start, end in regions:
            offsets.append(offsets[-1] + end - start)
        for start, end in _results(program):
            index, offset = locate(start)
            ctypes.memmove(start, done.stdout[offsets[index] + offset :], end - start)

    return run


def run_on_each(machines, program):
    """Yields each machine's name once it has run the program on the memory as it is now."""
    ranges = _results(program)
    before = _read(ranges)
    for name, run in machines.items():
        _write(ranges, before)
        run(program)
        yield name


def run_everywhere(machines, program):
    """They must all leave the same bits as the first."""
    results = {name: _read(_results(program)) for name in run_on_each(machines, program)}
    expected = next(iter(results.values()))
    assert [name for name, bits in results.items() if bits != expected] == []
