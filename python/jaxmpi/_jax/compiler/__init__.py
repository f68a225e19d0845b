"""What jaxmpi does to a program as it is compiled.

JAX hands XLA a program in StableHLO. XLA splits it among the devices, optimises it, and puts its
steps in order; by then it is HLO. jaxmpi edits it before and after that:

    stablehlo_rewrites/   edits before XLA gets the program, mostly around faults of XLA's
    hook.py               has XLA call rewrite.py when it is done
    rewrite.py            the pass, which applies the edits of hlo_rewrites/ in their order
    hlo_rewrites/         edits afterwards; the main one, calls.py, turns collectives into our calls
    identity/             what ranks compare of a program, and what its user is told of it
    hlo/                  reads and writes HLO, for the two above
"""
