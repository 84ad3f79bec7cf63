"""Every threshold that bears on a verdict, with its unit and its reason. Observers may read these too.

A RATE is in bytes per call or step, a GAIN in bytes between two captures, and a SHARE or RATIO has no unit.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from letgo._model.units import GIB, KIB, MIB


@dataclass(frozen=True)
class Policy:
    """What a verdict depends on besides the observation: the user's options, and how the run went."""

    strict: bool = False  # memory that is merely retained is an error
    allowance: int | None = None  # the rate that the user accepts on each device; it replaces MAX_RECORD_RATE
    collector_on: bool = False  # the program ran with automatic collection
    too_short: bool = False  # the run ended before a pattern could show its period
    whole_job: bool = False  # the readings include a program's start-up and its changing inputs


# Whether a rise lasts.

INTERVALS = 3  # that are judged: one rise is warm-up, and two may be chance
LONGEST_PERIOD = 16  # steps; gradient accumulation and logging rarely take longer to come round
MIN_SUSTAINED_SHARE = 0.5  # of the rate in the interval before; a rise that slows more is a cache filling up

# Growth.

MAX_RECORD_RATE = 4 * KIB  # each step's loss and metrics fit in this, and programs keep those on purpose
MAX_EVEN_RATIO = 1.5  # of the fastest interval's rate to the slowest's; batches of varying size differ more
MAX_REFILL_RATIO = 1.25  # of a holder's size to that at which it was emptied before; epochs differ a little
MIN_SAMPLED_BYTES = 4 * MIB  # captures at arbitrary moments differ by this much through temporaries alone
MIN_LOW_WATER_SHARE = 0.25  # of a sampled rise, that the allocator's low-water mark must show too
MIN_FEW_TESTS_BYTES = MIB  # where at most LONGEST_PERIOD tests add to a holder; a cache of tables takes less
CONTROL_TOLERANCE_SHARE = 0.05  # of the control's bytes; two runs of one function differ by less
MIN_STAIR_BYTES = MIB  # for each trial or epoch; their scores and curves take less

# Piles: what grows where no steps come, as in an evaluation or a prediction.

MIN_PILE_BYTES = 32 * MIB  # for one that is wasted to be a leak even if it goes again; less harms no job
MIN_PILE_ENTRIES = 8  # to call a container a pile from one capture; a few variants or splits make fewer
MAX_GATHERED_BYTES = 256 * MIB  # of results that are gathered to be scored; labels and scores take less
MAX_TRIMMED_BYTES = 64 * GIB  # for a limit in the source to count; most devices fill before they reach a higher one
MAX_VIEWED_SHARE = 0.25  # of their buffers, that views cover if the rest is to count as waste

# Cycles.

MIN_CYCLE_BYTES = MIB  # for garbage that does not pile up; lazy imports and first calls leave less
MIN_LIKE_CYCLES = INTERVALS + 1  # in one capture, where no calls are counted: as many as growth needs readings
MIN_NOTED_CYCLE_BYTES = 16 * MIB  # to mention a job's one-off garbage; most jobs have a little

# Host data that is not a tensor. Ordinary bookkeeping makes small arrays and strings all the time.

_HOST_DATA_RATES = {"numpy": KIB, "bytes": 16 * KIB, "bytearray": 16 * KIB, "str": 16 * KIB}
MIN_TEXT_BYTES = MIB  # for one str or bytes to be listed as held; imports bring many smaller ones


def noise_rate(libraries: Iterable[str]) -> int:
    """The rate below which buffers of these libraries are ignored. Every tensor counts."""
    return min((_HOST_DATA_RATES.get(library, 0) for library in libraries), default=0)


# Ordinary Python objects. Every library keeps tables of them, and fills those as it warms up.

MIN_OBJECT_RATE = KIB  # to be mentioned at all, unless MIN_OBJECT_BYTES come between two captures
MIN_OBJECT_BYTES = MIB  # to be listed as held, or as having risen unsteadily
MIN_LIBRARY_OBJECT_BYTES = 32 * MIB  # the same in a library's globals or a test suite; source caches take less
MAX_OBJECT_RECORD_RATE = 4 * MAX_RECORD_RATE  # a float in a list takes four times what it does in an array
MAX_OBJECT_RECORD_BYTES = 32 * MIB  # for a record that is kept faster than MAX_RECORD_RATE
MAX_RECORD_BYTES = 64 * MIB  # for any record of objects; a million steps' losses take half of this
MIN_JOB_OBJECT_BYTES = 4 * MIB  # over a job's intervals; tokenizers and compilers cache less as they meet new input
MIN_OBJECT_CYCLE_RATE = MIB  # for garbage of objects alone, whose number makes the collector run
MIN_NEW_OBJECT_SHARE = 0.5  # of a holder's gain, that all holders' total must show; with less it only shares old ones

# Memory that only an allocator's total shows.

MAX_COPY_RATIO = 2  # to a growing array, of the copy that extends it; it may double
MIN_HOST_RATE = 16 * KIB  # malloc's total drifts by a few hundred bytes a call in healthy loops
MIN_DEVICE_RATE = 512  # one block of a GPU allocator
MIN_UNCOUNTED_GAIN = 16 * MIB  # where calls are not counted, any amount of work may lie between captures
MIN_HANDLE_RATE = 64 * KIB  # to blame an extension object that shows no finalizer
BOOKKEEPING_SHARE = 0.05  # of other growth, that its Python objects or the driver's tables may take from malloc
AUTOGRAD_NODE_HOST_BYTES = 2 * KIB  # the most that malloc gives out for one node
ARRAY_HOST_BYTES = KIB  # the same for a tensor, which takes about 400 bytes wherever its data is
MIN_JOB_HOST_BYTES = 64 * MIB  # over a job's intervals; libraries fill host caches for thousands of steps
MIN_JOB_HOST_GAIN = 4 * MIB  # in each of them, so that one jump is no leak
SIZE_CLASS_SHARE = 0.25  # of a block, that jemalloc and tcmalloc may add as they round it up
MAX_EXPLAINED_SHARE = 0.5  # of a rise in resident size; where holders show more, the rest is their overhead
MIN_HEAP_STEPS = 4 * LONGEST_PERIOD  # for malloc's free bytes to be judged; a heap takes dozens of steps to settle
MIN_JOB_NATIVE_BYTES = 8 * MIB  # on a GPU, where kernels and workspaces are loaded as they are first needed

# A DataLoader's workers, each of which takes this much.

MIN_WORKER_BYTES = 32 * MIB  # of rise, for one to be captured; decoders and prefetched batches of text take less
MIN_NOTED_COPY_BYTES = 16 * MIB  # of one holder's objects, copied from the parent; no library's table is as large
MAX_COPY_BYTES = 64 * MIB  # the same for an error; the paths and labels of 300,000 files take less

# A rise in a job's last steps, which no capture has judged.

ONE_OFF_RISES = 2  # a last evaluation and a last save may each keep memory for good
MIN_CLIMB_BYTES = 8 * MIB  # in the other rises; the host's total creeps by less in a healthy job
MIN_RECENT_SHARE = 1 / 8  # of the climb, in the later half of the readings; with less it has levelled off

# Snapshots.

MIN_LOOP_STEPS = 3  # to call something a loop; two repeats show no period
MIN_KEPT_STEPS = 4  # that left a block: the first step's state and the last two steps' results make three
MIN_IRREGULAR_STEPS = 6  # for a pattern with gaps, which needs three steps in each half of the history
MIN_BURST_STEPS = 3  # whose blocks are freed at once; a variable that is rebound keeps two steps' alive
MIN_GRAPH_BLOCKS = 4  # per step from inside a model, to suggest a kept graph; a kept output is one or two
MIN_NEW_BLOCKS = 3  # between snapshots; an input and an output that are in flight make two
MAX_SCALAR_BLOCK_RATE = 16 * KIB  # MAX_RECORD_RATE for scalars, which a snapshot rounds up to 512 bytes each
MIN_LISTED_BYTES = MIB  # to list what is kept for no known step rate; every program has smaller buffers
MIN_PINNED_BYTES = 128 * MIB  # to mention fragmentation; a few half-used segments of 20 MiB are normal
MIN_PINNED_SHARE = 0.25  # of the reserve, for the same; a large reserve has large gaps as a matter of course

# The CUDA ledger.

MIN_DRIVER_GAIN = 4 * MIB  # where only the driver's total shows it, which moves by pages of 2 MiB
PLAN_HOST_BYTES = MIB  # the most that a library keeps for one shape; a cuFFT plan takes about 500 KiB
BLOCK_HOST_BYTES = 8 * KIB  # the most that the driver keeps on the host for one block
WORKSPACE_BYTES = 64 * MIB  # the most that a new stream costs; cuBLAS's workspace is 32 MiB
MAX_NEW_KERNELS = 16  # in an interval, to count as loading; a few new operators bring this many
# To call a pile a leak where no calls are counted. A pass through a deep network frees dozens of blocks at once.
MIN_PILE_BLOCKS = {"standing": 32, "reclaimed": 32, "freed": 100}
MIN_UNFREED_SHARE = 0.8  # of a pile's allocations, for its rise to need no low-water mark: next to none was freed
MIN_PILE_GAIN_SHARE = 1 / 16  # of a pile, in each interval of its low-water mark; an even rise gains a quarter
MAX_LATER_WORK_SHARE = 0.25  # of the launches during a rise, that follow it; with more, the pile was a working set

# Running out of memory. Every job has some gaps and overhead: up to these shares they are not why it died.

ORDINARY_SHARES = {"leak": 0.01, "garbage": 0.01, "fragmentation": 0.05, "other_process": 0.10}
ORDINARY_SHARES |= {"held_past_use": 0.15, "needless_graph": 0.15}  # most loops keep their last batch and output
MIN_PILE_SHARE = 0.25  # of the buffers, for piles that only the source shows to grow; results are kept on purpose
MIN_OOM_PILE_ENTRIES = 2  # one is a result, and the second shows that the loop keeps them all
MIN_UNWOUND_RATIO = 4  # of a comprehension's results to the request; one expression's operands come to less
MIN_CALLBACK_ENTRIES = INTERVALS + 1  # where no source shows the loop's call: as many as growth needs readings
MIN_BLAMED_SHARE = 0.1  # of the leaked bytes or the garbage, for one holder to be named as a cause
MIN_SEEN_SHARE = 0.75  # of the limit, in the last capture before a kill, for that capture to explain it

# Ranks. Data-parallel ranks hold the same to within a batch.

MIN_ODD_RANK_RATIO = 1.5  # to the median rank
MIN_ODD_RANK_BYTES = 64 * MIB  # over the median rank

# Peaks. Each SHARE is of the peak, unless it says otherwise.

MIN_SAVING_SHARE = 0.02  # a smaller fall is lost in the allocator's own rounding and caching
MIN_UNSURE_SAVING_SHARE = 0.05  # for an edit that the user has to think about first
MIN_TEMPORARY_SHARE = 0.2  # every line has temporaries, and chunking one costs speed and clarity
MIN_EDIT_SHARE = 0.005  # for one more edit to be listed in a finding
MAX_ALONE_SHARE = 0.25  # of their joint saving; edits that each save less than this alone are one finding
MINOR_SAVING_SHARE = 1 / 3  # of the best saving; a smaller one comes after it, however sure
MAX_OVERLAP_SHARE = 0.5  # of an edit's bytes, that a better one may take away too
MIN_RELEVANT_LEVEL_SHARE = 0.25  # a buffer that lingers only below this level is not looked into
MIN_GRAPH_PART_SHARE = 0.02  # of a needless graph, for one call to count as building part of it
MIN_IDLE_SHARE = 0.9  # of a holder's bytes; it is offloaded whole, so nearly all must be waiting
ROUTINE_USE_SHARE = 0.5  # of the steps; what is used more often would have to come back at each
USABLE_ROOM_SHARE = 0.8  # of the batch that would fill a device; fragmentation takes up to a fifth
USABLE_LIMIT_SHARE = 0.92  # the same under a limit, for the allocator's rounding
MIN_PROCESS_SHARE = 0.01  # of the largest process's peak; launchers and compile workers have less
MAX_BIRTHS_AFTER_OOM = 8  # a program that allocates more after a refused request has survived it

# Fix.
MIN_VERIFIED_PEAK_SHARE = 0.005  # by which a peak must move to count; the same program's peak repeats more closely
MIN_VERIFIED_LEAK_SHARE = 0.5  # of a finding's bytes; captures of two runs fall on different steps
MIN_MENDED_NOTE_BYTES = MIB  # a smaller note is not worth a run of the program
