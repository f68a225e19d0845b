{
  global: PyInit__native; MPIABI_*; MPIXABI_*; mpiabi_version_*; mpiwrapper_*;
  local: *;
};
