"""A stand-in for `cl_qcom_recordable_queues` over any driver, declared as in `cl_ext_qcom.h`."""

from ctypes import CFUNCTYPE, POINTER, c_int32, c_size_t, c_uint32, c_uint64, c_void_p, cast

from gpuacc.backends.opencl.runtime.launchers import recorders

_SIZES, _STATUS, _EVENT = POINTER(c_size_t), POINTER(c_int32), POINTER(c_void_p)
_UPDATES = (c_size_t, c_void_p) * 4
_PROTOTYPES = {
    "clGetDeviceInfo": CFUNCTYPE(c_int32, c_void_p, c_uint32, c_size_t, c_void_p, c_void_p),
    "clCreateCommandQueue": CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_uint64, _STATUS),
    "clEnqueueNDRangeKernel": CFUNCTYPE(
        c_int32, c_void_p, c_void_p, c_uint32, _SIZES, _SIZES, _SIZES, c_uint32, c_void_p, _EVENT
    ),
    "clNewRecordingQCOM": CFUNCTYPE(c_void_p, c_void_p, _STATUS),
    "clEndRecordingQCOM": CFUNCTYPE(c_int32, c_void_p),
    "clReleaseRecordingQCOM": CFUNCTYPE(c_int32, c_void_p),
    "clEnqueueRecordingQCOM": CFUNCTYPE(
        c_int32, c_void_p, c_void_p, *_UPDATES, c_uint32, c_void_p, _EVENT
    ),
}
_INVALID_VALUE, _INVALID_QUEUE, _INVALID_OPERATION = -30, -36, -59
_KEPT = []
"""Recordings may be released after their test, so the callbacks must outlive it."""


class RecordableQueues:
    """It keeps each launch's grid, but not its arguments."""

    def __init__(self, monkeypatch, device, most_launches):
        self.recordings, self.replays = {}, 0
        self._most, self._recordable, self._open, self._count = most_launches, set(), None, 0
        platform = device.handle.platform.int_ptr
        self._real = {
            name: _PROTOTYPES[name](recorders.address_of(name, platform))
            for name in ("clCreateCommandQueue", "clEnqueueNDRangeKernel")
        }
        own = {name: kind(getattr(self, name)) for name, kind in _PROTOTYPES.items()}
        _KEPT.append(own)
        monkeypatch.setattr(
            recorders, "address_of", lambda name, _: cast(own[name], c_void_p).value
        )

    def clGetDeviceInfo(self, device, query, room, answer, length):
        if (query, room) != (0x41DE, 4):
            return _INVALID_VALUE
        cast(answer, POINTER(c_uint32))[0] = self._most
        return 0

    def clCreateCommandQueue(self, context, device, properties, status):
        queue = self._real["clCreateCommandQueue"](context, device, 0, status)
        if properties == 1 << 30:
            self._recordable.add(queue)
        return queue

    def clNewRecordingQCOM(self, queue, status):
        status[0] = _INVALID_QUEUE * (queue not in self._recordable or self._open is not None)
        self._count += 1
        self._open = self.recordings[self._count] = []
        return self._count

    def clEnqueueNDRangeKernel(self, queue, kernel, axes, offset, grid, group, waits, _, event):
        if event or waits or queue not in self._recordable or len(self._open) == self._most:
            return _INVALID_OPERATION
        sizes = c_size_t * axes
        self._open.append((kernel, axes, None, sizes(*grid[:axes]), sizes(*group[:axes])))
        return 0

    def clEndRecordingQCOM(self, recording):
        self._open = None
        return 0

    def clReleaseRecordingQCOM(self, recording):
        del self.recordings[recording]
        return 0

    def clEnqueueRecordingQCOM(self, queue, recording, *rest):
        *updates_and_waits, event = rest
        if queue in self._recordable or any(updates_and_waits):
            return _INVALID_OPERATION
        self.replays += 1
        enqueue, (*others, last) = self._real["clEnqueueNDRangeKernel"], self.recordings[recording]
        statuses = [enqueue(queue, *launch, 0, None, None) for launch in others]
        return min([*statuses, enqueue(queue, *last, 0, None, event)])
