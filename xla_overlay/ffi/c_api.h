// The part of XLA's foreign function interface that the handlers use, at its version 0.3.
//
// It is a public C interface whose structures only grow at their ends. jaxlib's wheel has the whole
// header, and tests/test_ffi.py compares the two, so building needs no jaxlib.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxmpi::ffi::c {

inline constexpr int kMajorVersion = 0, kMinorVersion = 3;

struct Error;
struct Context;

struct Extension {
  static constexpr int kMetadata = 1;

  std::size_t size;
  int type;
  Extension* next;
};

// What each of the structures below starts with.
struct Header {
  std::size_t size;
  Extension* extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
  std::int64_t state_type;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

// The types of elements.
inline constexpr int kInt32 = 4, kInt64 = 5, kUint8 = 6, kFloat32 = 11, kFloat64 = 12;
inline constexpr int kComplex64 = 15, kComplex128 = 18;

struct Buffer {
  static constexpr int kKind = 1;

  Header header;
  int type;
  void* data;
  std::int64_t axes;
  std::int64_t* dimensions;
};

struct Buffers {
  Header header;
  std::int64_t count;
  int* kinds;
  Buffer** buffers;
};

struct Scalar {
  static constexpr int kKind = 3;

  int type;
  void* value;
};

struct Array {
  static constexpr int kKind = 1;

  int type;
  std::size_t count;
  void* data;
};

struct Text {
  const char* data;
  std::size_t size;
};

struct Attributes {  // They are sorted by name.
  Header header;
  std::int64_t count;
  int* kinds;
  Text** names;
  void** values;
};

template <typename Value>
struct Query {
  Header header;
  Context* context;
  Value value;
};

struct Api {
  Header header;
  Version version;
  void* unused[17];
  Error* (*get_run_id)(Query<std::int64_t>*);
  Error* (*get_device)(Query<std::int32_t>*);
};

struct CallFrame {
  Header header;
  const Api* api;
  Context* context;
  int stage;
  Buffers operands, results;
  Attributes attributes;
  void* future;  // A handler sets it if it returns before its work is done.
};

using Handler = Error* (*)(CallFrame*);

}  // namespace jaxmpi::ffi::c
