"""Environment variables for a process that trains on one core. Set them before it starts."""

SINGLE_CORE_ENVIRONMENT = {
    # More threads than cores slow every process.
    "OMP_NUM_THREADS": "1",
    # Without these, glibc returns each step's tensors to the kernel and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # The thread cache pins the fragments left by aligned allocations, which adds gigabytes of heap.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
}
