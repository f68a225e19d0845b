cmake_minimum_required(VERSION 3.18...3.31)
project(jaxmpi LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "jaxmpi runs on Linux, on x86-64 and aarch64 only; this is "
                      "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS xla_overlay/*/*.cc xla_overlay/pairing/python/*.cc)
list(FILTER sources EXCLUDE REGEX "xla_overlay/(tests/[^/]*|module/sitecustomize.cc)$")

# No link-time optimisation: it would separate the provider's assembler aliases from their targets.
pybind11_add_module(_native NO_EXTRAS ${sources})
# Each folder is compiled as one file, as reading the standard headers is most of a file's time.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/([^/]+)/[^/]+$" "\\1" folder ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR})
# A fused multiply-add would round differently on CPUs with and without one.
target_compile_options(_native PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math)
target_link_libraries(_native PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/xla_overlay/module/exports.lds")

# Every Python loads this one, so it must not bring a C++ library that a later package cannot use.
Python_add_library(sitecustomize MODULE WITH_SOABI xla_overlay/module/sitecustomize.cc)
target_compile_options(sitecustomize PRIVATE -Wall -Wextra -fno-exceptions)
target_link_options(sitecustomize PRIVATE "LINKER:--as-needed")

# Ranks compare this digest. It is taken here so that they need not read the sources as they start.
file(GLOB_RECURSE digested RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     python/*.py xla_overlay/*.cc xla_overlay/*.h)
list(FILTER digested EXCLUDE REGEX "^xla_overlay/tests/|/\\.")
set(listing "")
foreach(path IN LISTS digested)
  file(SHA256 ${PROJECT_SOURCE_DIR}/${path} digest)
  string(APPEND listing "${digest} ${path}\n")
endforeach()
string(SHA256 digest "${listing}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${PROJECT_BINARY_DIR}/_version.py
     "VERSION = \"${SKBUILD_PROJECT_VERSION_FULL}\"\nSOURCE_DIGEST = \"${digest}\"\n")

install(TARGETS _native DESTINATION jaxmpi)
install(FILES ${PROJECT_BINARY_DIR}/_version.py DESTINATION jaxmpi)
install(TARGETS sitecustomize DESTINATION .)
install(FILES python/jaxmpi.pth python/_jaxmpi_hook.py python/_jaxmpi_sitecustomize.py DESTINATION .)

# `jaxmpi wheels` and `jaxmpi patches` work from the project's source, so the wheel carries it.
install(FILES BUILD CMakeLists.txt LICENSE README.md WORKSPACE pyproject.toml .bazelrc .bazelversion
        DESTINATION jaxmpi/_source OPTIONAL)
install(DIRECTORY patches xla_overlay DESTINATION jaxmpi/_source OPTIONAL)
