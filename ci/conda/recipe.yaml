# For rattler-build. ci/conda/build gives it the version, builds it, and runs a job from the package.
package:
  name: jaxmpi
  version: ${{ env.get("PACKAGE_VERSION") }}

source:
  path: ../..

build:
  skip: not linux
  script: python -m pip install --no-deps --no-build-isolation .

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
  host:
    - pip
    - pybind11 >=2.13
    - python
    - scikit-build-core >=0.11
  # No MPI: the package loads whichever the launcher belongs to.
  run:
    - jax
    - numpy
    - protobuf >=4.22
    - python
    - threadpoolctl

tests:
  - requirements:
      run:
        - mpich
    script:
      - jaxmpi doctor

about:
  summary: Run unchanged JAX scripts over MPI
  license: Apache-2.0
  license_file: LICENSE
