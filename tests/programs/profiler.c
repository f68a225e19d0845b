// A profiler as sites preload them: it counts some calls, and prints the counts at the end.
#include <stdint.h>
#include <stdio.h>

typedef uintptr_t Word;  // Every argument of these functions fits one.

#define CALLS(X) \
  X(Init_thread) X(Isend) X(Issend) X(Allreduce) X(Allgatherv) X(Reduce_scatter) X(Alltoallv)

#define COUNT(name)                                                                            \
  static int name;                                                                             \
  int PMPI_##name();                                                                           \
  int MPI_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i) {     \
    __atomic_add_fetch(&name, 1, __ATOMIC_RELAXED);                                            \
    return ((int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word))PMPI_##name)(       \
        a, b, c, d, e, f, g, h, i);                                                            \
  }
CALLS(COUNT)

int PMPI_Finalize(void);

int MPI_Finalize(void) {
#define SHOW(name) printf(#name "=%d ", name);
  CALLS(SHOW)
  fflush(stdout);
  return PMPI_Finalize();
}
