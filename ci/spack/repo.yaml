repo:
  namespace: jaxmpi
  api: v2.0
