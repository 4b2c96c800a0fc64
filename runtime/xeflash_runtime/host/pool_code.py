"""The thread pool's native code.

Groups are tickets in one sequence that never restarts. A caller that owns the pool describes its
launch in `job` and moves `end` forward. Any thread claims tickets by moving `next` towards `end`,
and adds them to `done` afterwards. A claim proves that the job is unfinished, so its description
is read only then, and a worker that arrives late finds nothing to claim. The caller claims too, so
it waits only for groups that are already running. Claims shrink to one group towards the end of a
launch, so that nobody waits long for a slow core to finish its last.

Beside PyTorch, the threads of its OpenMP runtime claim tickets in the place of the pool's workers.

Between groups, Python's main thread now and then takes the GIL to run signal handlers. If one
raises, every thread skips the call's remaining groups, and the call ends in the usual way.
"""

from xeflash_runtime.host.assembler import Code, Word
from xeflash_runtime.host.float_mode import FloatMode
from xeflash_runtime.host.placement import Placement
from xeflash_runtime.host.records import (
    ARRAY_DATA,
    MAX_THREADS,
    STACK_BYTES,
    Call,
    Launch,
    Settings,
)
from xeflash_runtime.host.systems import failed, system_for

# Times are in nanoseconds. A launch is judged by what it took the last time, or has taken so far.
# A shorter launch than this runs on the calling thread alone.
_SHARE = 5_000
# A shorter launch than this wakes no sleeping worker, unless it closely follows another launch.
_WAKE = 60_000
# How long a thread spins before it sleeps.
_SPIN = 100_000
_SIGNAL_INTERVAL = 100_000_000  # long beside the 5 ms that getting the GIL can take
# A worker that never sleeps looks this often for a change of the process's CPUs.
_PLACEMENT_INTERVAL = 50_000_000
_BATCHES_PER_THREAD = 16
# A claim is small enough for a core this many times as slow as the others to finish with them.
_SLOWEST_CORE = 4
_LINE_WORDS = 8
_KERNEL, _PARAMETERS, _FIRST_TICKET, _CALLER = range(4)
# What a caller keeps on its own stack. Its Python state is 0 unless it handles signals.
_STOPPED, _STACK, _PYTHON_STATE, _NEXT_CHECK, _FLOAT_MODE = _CALLER_WORDS = range(5)
# What a caller knows of a launch that it shares.
_LAUNCH, _FIRST_GROUP, _STARTED, _END, _OWNER, _NUMBERING = _SHARED_WORDS = range(6)
_SEMAPHORE_WORDS = 16


class _State:
    """Addresses of the pool's variables. Those that different threads write lie apart."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def __getattr__(self, name: str) -> Word:
        for line in _LINES:
            if name in line:
                return self._code.shared(line[0], _SEMAPHORE_WORDS).at(line.index(name))
        raise AttributeError(name)


_LINES = (
    ("next", "end", "batch", "urgent", "caller_cpu", "job"),
    ("done", "awaited"),
    ("owned", "last_shared"),
    ("threads", "workers", "sleepers", "run_in_team", "number_in_team"),
    ("alarm",),
    ("finished",),
)


def module_text(triple: str) -> str:
    """Defines the functions whose names begin with `xeflash_`."""
    code = Code(triple)
    pool = _State(code)
    when, loop, call = code.when, code.loop, code.call
    system, float_mode, placement = system_for(code), FloatMode(code), Placement(code, "settings")
    now, roughly_now = system.now, system.roughly_now

    def unclaimed() -> Word:
        return pool.next.load() < pool.end.load()

    @code.define
    def handle_signals(caller: Word) -> None:
        """An exception stays with the thread, and is raised when the call returns."""
        with when(caller[_PYTHON_STATE]), when(caller[_STOPPED].equals(0)):
            float_mode.restore(caller[_FLOAT_MODE])
            call("PyEval_RestoreThread", caller[_PYTHON_STATE])
            caller.at(_STOPPED).store(failed(call("PyErr_CheckSignals")))
            call("PyEval_SaveThread")
            caller[_FLOAT_MODE] = float_mode.enter_default()
            caller[_NEXT_CHECK] = roughly_now() + _SIGNAL_INTERVAL

    @code.define
    def run_group_as_caller(kernel: Word, parameters: Word, group: Word, caller: Word) -> None:
        # A Python thread's own stack may be smaller than a kernel needs.
        with system.on_stack(caller[_STACK]):
            call(kernel, parameters, group)

    @code.define
    def run_groups(
        kernel: Word, parameters: Word, start: Word, stop: Word, caller: Word, is_caller: Word
    ) -> None:
        with code.count(start, stop) as group:
            with when(caller.at(_STOPPED).load()):
                code.leave()
            with when(is_caller.equals(0)):
                call(kernel, parameters, group)
            with when(is_caller):
                run_group_as_caller(kernel, parameters, group, caller)
                with when(roughly_now() > caller[_NEXT_CHECK]):
                    handle_signals(caller)

    @code.define
    def start_worker() -> None:
        system.start_thread(code.function_address("worker", 1))

    @code.define
    def recruit() -> None:
        """Wake a worker, or start one."""
        with loop(lambda: pool.sleepers.load() > 0):
            sleepers = pool.sleepers.load()
            with when(sleepers > 0), when(pool.sleepers.replace(sleepers, sleepers - 1)):
                system.post(pool.alarm)
                code.leave()
        with loop(lambda: pool.workers.load() + 1 < pool.threads.load()):
            count = pool.workers.load()
            with (
                when(count + 1 < pool.threads.load()),
                when(pool.workers.replace(count, count + 1)),
            ):
                # One that cannot start stays counted, so that it is not tried at every launch.
                start_worker()
                code.leave()

    @code.define
    def run_batch(is_caller: Word) -> Word:
        """Try to claim and run some groups. Returns how many."""
        start, end = pool.next.load(), pool.end.load()
        fair_share = (end - start) // (pool.threads.load() * _SLOWEST_CORE) + 1
        stop = code.minimum(start + code.minimum(pool.batch.load(), fair_share), end)
        with when(start < stop), when(pool.next.replace(start, stop)):
            # Each thread calls two more, so that no thread has to wake them all.
            for needed in range(2):
                with when(pool.urgent.load() & (stop + needed < end)):
                    recruit()
            job = pool.job
            groups = (ticket - job[_FIRST_TICKET] for ticket in (start, stop))
            run_groups(job[_KERNEL], job[_PARAMETERS], *groups, job[_CALLER], is_caller)
            with when(pool.done.add(stop - start).equals(pool.awaited.load())):
                system.post(pool.finished)
            code.leave(stop - start)
        return start & 0

    @code.define
    def worker(unused: Word) -> None:
        float_mode.enter_default()
        idle_since, placed_at, masks = code.local(), code.local(), placement.start()
        idle_since[0] = placed_at[0] = now()
        with loop(lambda: unused.equals(0)):
            workers = pool.workers.load()
            with (
                when(workers >= pool.threads.load()),
                when(pool.workers.replace(workers, workers - 1)),
            ):
                # The pool has shrunk. Whoever woke this thread still wants help.
                with when(unclaimed()):
                    recruit()
                code.leave()
            with when(workers < pool.threads.load()), loop(unclaimed):
                run_batch(0)
                idle_since[0] = now()
            code.pause()
            with when(now() - idle_since[0] > _SPIN):
                pool.sleepers.add(1)
                # A caller may have looked for sleepers just before that.
                with when(unclaimed()):
                    recruit()
                # Linux often wakes a thread on the waker's core, where it is no help.
                placement.avoid(masks, pool.caller_cpu.load())
                system.wait(pool.alarm)
                placement.go_home(masks)
                idle_since[0] = placed_at[0] = now()
            with when(idle_since[0] - placed_at[0] > _PLACEMENT_INTERVAL):
                placement.go_home(masks)
                placed_at[0] = idle_since[0]

    @code.define
    def wait_for(end: Word, caller: Word) -> None:
        started = now()
        with loop(lambda: pool.done.load() < end):
            code.pause()
            # Sleeping frees this core for a worker that was descheduled in mid-group.
            with when(now() - started > _SPIN):
                pool.awaited.store(end)
                # A signal ends the sleep, unless it came before it.
                handle_signals(caller)
                with when(pool.done.load() < end):
                    system.wait_unless_signalled(pool.finished)

    @code.define
    def lead(shared: Word) -> None:
        """The caller's part of a launch that it shares."""
        launch, started, own = shared[_LAUNCH], shared[_STARTED], code.local()
        own[0] = shared[_FIRST_GROUP]
        with loop(unclaimed):
            own[0] += run_batch(1)
            is_calm = (pool.urgent.load() | pool.run_in_team.load()).equals(0)
            with when(is_calm), when(now() - started > _WAKE):
                pool.urgent.store(1)
        with when(own[0] > 0):
            launch[Launch.COST] = (now() - started) * launch[Launch.GROUPS] // own[0]
        wait_for(shared[_END], shared[_OWNER])

    @code.define
    def help_out() -> None:
        own_mode = float_mode.enter_default()
        with loop(unclaimed):
            run_batch(0)
        float_mode.restore(own_mode)

    @code.define
    def help_out_on(stack: Word) -> None:
        with system.on_stack(stack):
            help_out()

    @code.define
    def team_member(shared: Word) -> None:
        """OMP_STACKSIZE may leave a borrowed thread too small a stack, so each is lent one."""
        number = call(shared[_NUMBERING]) & 0xFFFF_FFFF
        with when(number.equals(0)):
            lead(shared)
        with when((number > 0) & (number < MAX_THREADS)):
            stack = code.shared("stacks", MAX_THREADS).at(number)
            with when(stack[0].equals(0)):
                stack[0] = call("malloc", STACK_BYTES)
            with when(stack[0]):
                help_out_on(stack[0])

    @code.define
    def share(
        launch: Word, parameters: Word, first: Word, batch: Word, started: Word, caller: Word
    ) -> None:
        """Run the groups from `first` on with the workers."""
        groups, start = launch[Launch.GROUPS], pool.end.load()
        end = start + groups - first
        job = pool.job
        job[_KERNEL], job[_PARAMETERS] = launch[Launch.KERNEL], parameters
        job[_FIRST_TICKET], job[_CALLER] = start - first, caller
        pool.batch.store(batch)
        pool.caller_cpu.store(placement.current_cpu())
        back_to_back = started - pool.last_shared[0] < _SPIN
        is_long = (launch[Launch.COST] > _WAKE) | (now() - started > _WAKE)
        run_in_team, shared = pool.run_in_team.load(), code.local(len(_SHARED_WORDS))
        shared[_LAUNCH], shared[_FIRST_GROUP], shared[_STARTED] = launch, first, started
        shared[_END], shared[_OWNER], shared[_NUMBERING] = end, caller, pool.number_in_team.load()
        pool.urgent.store((back_to_back | is_long) & run_in_team.equals(0))
        pool.end.store(end)
        with when(run_in_team):
            member = code.function_address("team_member", 1)
            call(run_in_team, member, shared, pool.threads.load(), 0)
        with when(run_in_team.equals(0)):
            lead(shared)
        pool.last_shared[0] = now()

    @code.define
    def run_launch(launch: Word, buffers: Word, caller: Word) -> None:
        first = code.local()
        parameters = code.local(launch[Launch.PARAMETER_COUNT])
        with code.count(0, launch[Launch.PARAMETER_COUNT]) as index:
            parameter = launch.at(index * 2 + Launch.PARAMETERS)
            parameters[index] = parameter[1]
            with when(parameter[0] >= 0):
                parameters[index] = buffers[parameter[0]][ARRAY_DATA]
        groups, threads, started = launch[Launch.GROUPS], pool.threads.load(), now()
        batch = groups // (threads * _BATCHES_PER_THREAD) + 1
        first[0] = 0
        # Alone while the launch looks tiny or another caller has the pool. Both can change.
        with loop(lambda: first[0] < groups):
            with when((threads > 1) & (first[0] + 1 < groups)):
                worthwhile = (launch[Launch.COST] > _SHARE) | (now() - started > _SHARE)
                with when(worthwhile), when(pool.owned.replace(0, 1)):
                    share(launch, parameters, first[0], batch, started, caller)
                    pool.owned.store(0)
                    code.leave()
            stop = code.minimum(first[0] + batch, groups)
            run_groups(launch[Launch.KERNEL], parameters, first[0], stop, caller, 1)
            first[0] = stop
        launch[Launch.COST] = now() - started

    @code.define
    def run_launches(record: Word, stack: Word, python_state: Word) -> None:
        # Workers read it before each group, so it lies clear of the lines that calls write.
        caller = code.local(len(_CALLER_WORDS) + 2 * _LINE_WORDS).at(_LINE_WORDS)
        caller[_STOPPED], caller[_STACK], caller[_PYTHON_STATE] = 0, stack, python_state
        caller[_NEXT_CHECK] = roughly_now() + _SIGNAL_INTERVAL
        launches, count = record.at(Call.LAUNCHES), record[Call.LAUNCH_COUNT]
        caller[_FLOAT_MODE] = float_mode.enter_default()
        with code.count(0, count) as index:
            run_launch(launches[index], launches.at(count), caller)
        float_mode.restore(caller[_FLOAT_MODE])

    @code.define
    def xeflash_run(record: Word, stack: Word) -> None:
        run_launches(record, stack, 0)

    @code.define
    def xeflash_run_interruptibly(record: Word, stack: Word) -> None:
        """Called with the GIL, which it gives up."""
        python_state = call("PyEval_SaveThread")
        run_launches(record, stack, python_state)
        call("PyEval_RestoreThread", python_state)

    @code.define
    def xeflash_resize(threads: Word, run_in_team: Word, number_in_team: Word) -> None:
        """The last two are `openmp.entry_points`. A caller may be reading them, in that order."""
        with when(number_in_team):
            pool.number_in_team.store(number_in_team)
        pool.run_in_team.store(run_in_team)
        pool.threads.store(threads)

    @code.define
    def xeflash_reset(settings: Word) -> Word:
        """Start with no workers, as after a fork. Returns 0 if the system has semaphores."""
        for line in _LINES:
            for name in line:
                getattr(pool, name).store(0)
        pool.threads.store(1)
        call("memcpy", code.shared("settings", Settings.WORDS), settings, Settings.WORDS * 8)
        return system.create_semaphore(pool.alarm) | system.create_semaphore(pool.finished)

    return str(code.module)
