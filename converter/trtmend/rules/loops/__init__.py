from trtmend.rules.loops.unrolling import unroll_loop as unroll_loop
