"""Running a loop of steps on a CPU as two halves of each batch, each on cores of its own.

XLA spreads each operation over all cores, which then wait for each other and pass every array
between their caches; a recurrent loop it does not spread at all. Halves meet only where rows do,
as in a weight's gradient. The division is of the traced program, so it holds for any step.
"""

# The names, in a traced program, of a batch whose rows the halves may share out, and of any other.
BATCH, INFERENCE_BATCH = "keraslite training batch", "keraslite inference batch"
