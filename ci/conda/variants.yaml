# conda-forge's own pinning gives these there.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
python: ["3.11"]
