// A vendor's MPI, as far as its documentation tells: MPICH does the work, and this has the
// vendor's version line and conditions. VERSION, and one of the names below, come from the test.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_single = 0;

static int is(const char* name, const char* value) {
  return getenv(name) != NULL && strcmp(getenv(name), value) == 0;
}

static void fail(const char* why) {
  fprintf(stderr, "vendor: %s\n", why);
  abort();
}

int PMPI_Init_thread(int*, char***, int, int*);
int PMPI_Query_thread(int*);

int MPI_Get_library_version(char* text, int* length) {
  *length = (int)strlen(strcpy(text, VERSION));
  return 0;
}

int MPI_Init_thread(int* count, char*** arguments, int wanted, int* granted) {
#ifdef CRAY
  const int has_gtl = dlsym(RTLD_DEFAULT, "gtl_is_loaded") != NULL;
  if (is("MPICH_GPU_SUPPORT_ENABLED", "1") && !has_gtl) fail("GTL library is not linked");
  if (is("MPICH_GPU_SUPPORT_ENABLED", "1")) fputs("vendor: GPU support is on\n", stderr);
#endif
#ifdef AFFINITY
  is_single = !is(AFFINITY, "0");
#endif
#ifdef INTEL
  const char* pmi = getenv("I_MPI_PMI_LIBRARY");
  if (getenv("SLURM_PROCID") && (pmi == NULL || access(pmi, R_OK) != 0)) fail("no PMI server");
#endif
#ifdef FABRIC
  if (!is("RDMAV_FORK_SAFE", "1") || !is("FI_EFA_FORK_SAFE", "1") || !is("CXI_FORK_SAFE", "1"))
    fputs("vendor: a fork is not safe\n", stderr);
#endif
#ifdef ABORTS
  fail("it cannot start here");
#endif
#ifdef HANGS
  while (1) pause();
#endif
  const int code = PMPI_Init_thread(count, arguments, wanted, granted);
  if (is_single) *granted = 0;
  return code;
}

int MPI_Query_thread(int* level) {
  const int code = PMPI_Query_thread(level);
  if (is_single) *level = 0;
  return code;
}
