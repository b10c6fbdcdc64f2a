"""Counts what a kernel launch executes, by emulating its PTX for a sample of warps. No GPU is needed.

Only control flow and addresses are computed, never the kernel's data. `emulation.emulate` takes these stages in turn:

1. Read. `syntax` parses the text, `inlining` makes one list of instructions, and `flow` finds its basic blocks and
   loops. `launch` and `arguments` give the registers their first values, with buffers placed by `address_space`.
2. Analyse. `accesses` lists each instruction's memory requests, `vectorising` merges them as ptxas would, and `pipes`
   gives the machine instructions that each PTX instruction becomes. `program` holds all that, and marks the registers
   that depend on data. `induction` finds each loop's counters.
3. Sample. `sampling` chooses the thread blocks to run, helped by quick runs of a few threads from `probes`.
4. Run. `interpreter` runs the sample in lockstep on NumPy arrays (`registers`, `execution`, `values`), and jumps over
   iterations that repeat (`loop_skipping`). `memory` counts each request's sectors and bank conflicts (`coalescing`).
5. Add up. `totals` scales the sample to the launch, allowing for `unrolling` and for loads that are in flight together
   (`round_trips`). `footprint` finds the distinct bytes (`address_sets`), and `doubts` lists what had to be assumed.

For Hopper and Blackwell, `bulk_copies` follows tensor maps and what TMA copies through them, and `specialisation` lets
the interpreter start the warps that Triton keeps waiting for their part.

Words used throughout: a *lane* is a thread of a warp, and a *mask* says which lanes are active. A *guard* is an
instruction's predicate (``@p``). A *request* is one warp's memory instruction, a *sector* is 32 bytes, and a
*wavefront* is one cycle of L1 or shared memory. A value *depends on data* if it comes from memory.

docs/forecast/source.md gives the limits and the accuracy.
"""

from perfscope.collectors.source.ptx.emulation import KernelSignature, emulate, entries

__all__ = ["KernelSignature", "emulate", "entries"]
