// `jaxmpi doctor` shows this table to administrators.
#include "xla_overlay/group/tuning.h"

#include <algorithm>
#include <type_traits>

#include "xla_overlay/base/error.h"

namespace jaxmpi {
namespace {

using Setter = void (*)(Tuning&, std::uint64_t);

constexpr std::uint64_t kKiB = 1 << 10, kMiB = 1 << 20, kGiB = 1 << 30;

template <auto... path>
void Field(Tuning& tuning, std::uint64_t value) {
  auto& field = (tuning.*....*path);
  field = static_cast<std::remove_reference_t<decltype(field)>>(value);
}
template <auto... path>
constexpr Setter kNode = Field<&Tuning::node, path...>;
template <auto... path>
constexpr Setter kNetwork = Field<&Tuning::network, path...>;

void ReadByPython(Tuning&, std::uint64_t) {}

// The first is the default, and they are in the order of their enum.
Knob Choice(const char* name, const std::vector<std::string>& choices, Setter set,
            const char* meaning) {
  return {name, /*is_size=*/false, 0, 0, choices.size() - 1, choices, meaning, set};
}
Knob Switch(const char* name, Setter set, const char* meaning) {
  return {name, /*is_size=*/false, 1, 0, 1, {"off", "on"}, meaning, set};
}
Knob Bytes(const char* name, std::uint64_t usual, std::uint64_t least, std::uint64_t most,
           Setter set, const char* meaning) {
  return {name, /*is_size=*/true, usual, least, most, {}, meaning, set};
}
Knob Number(const char* name, std::uint64_t usual, std::uint64_t least, std::uint64_t most,
            Setter set, const char* meaning) {
  return {name, /*is_size=*/false, usual, least, most, {}, meaning, set};
}

std::vector<Knob> Table() {
  using N = NodeTuning;
  using W = NetworkTuning;
  return {
      Choice("direct_reads", {"auto", "off", "on"}, kNode<&N::direct_reads>,
             "Devices on a node read each other's arrays in one copy."),
      Choice("streaming_stores", {"auto", "off", "on"}, kNode<&N::streaming_stores>,
             "Large results are written past the caches."),
      Choice("vectors", kVectorSets, Field<&Tuning::vectors>, "The set of vector instructions."),
      Switch("huge_pages", Field<&Tuning::huge_pages>, "XLA's large buffers get huge pages."),
      Bytes("spare_buffers", 512 * kMiB, 0, 1024 * kGiB, Field<&Tuning::spare_bytes>,
            "Freed buffers that a node keeps for reuse, in equal shares for its ranks."),
      Choice("library_all_reduce", {"off", "on"}, kNetwork<&W::library_all_reduce>,
             "Medium sums go to the MPI library's all-reduce, for networks that offload it."),
      Switch("fusion", Field<&Tuning::fusion>,
             "The small arrays of one all-reduce travel together."),
      Switch("device_put_digests", ReadByPython,
             "`device_put` compares digests of the ranks' arrays, not whole copies."),
      Switch("share_thread_pools", ReadByPython,
             "BLAS, LAPACK and OpenMP get the rank's share of the cores."),
      Switch("share_cache", ReadByPython, "All ranks read and write one compilation cache."),
      Switch("fold_transposes", ReadByPython,
             "A matrix product that is then transposed is computed in that order."),
      Switch("depth_first", ReadByPython,
             "A device with few threads runs its steps in an order that holds less memory."),
      Switch("narrow_bfloat16", ReadByPython,
             "Collectives move bfloat16 as it is, where XLA would convert it to float32."),
      Switch("scatter_sums", ReadByPython,
             "An all-reduce of which each device reads only its block becomes a reduce-scatter."),
      Switch("overlap", ReadByPython,
             "Between nodes, large arrays travel while the program computes."),
      Switch("sharded_operations", ReadByPython,
             "FFTs, sorts, running sums and indexing run on the shards."),
      Switch("credentials", ReadByPython,
             "The coordinator admits only those who have the job's key."),

      Choice("pairing", {"checked", "order"}, Field<&Tuning::pairs_by_order>,
             "Runs meet if they fit each other, or unchecked in their order, as in stock JAX."),
      Choice("node_all_reduce", {"auto", "whole", "tree", "sliced"}, kNode<&N::all_reduce>,
             "The all-reduce on a node."),
      Choice("network_all_reduce", {"auto", "gather", "doubling", "halving", "library"},
             kNetwork<&W::all_reduce>, "The all-reduce between nodes."),
      Choice("network_all_gather", {"auto", "library"}, kNetwork<&W::all_gather_in_library>,
             "The algorithm of an all-gather between nodes."),
      Choice("network_reduce_scatter", {"auto", "library"}, kNetwork<&W::reduce_scatter_in_library>,
             "The algorithm of a reduce-scatter between nodes."),
      Choice("network_all_to_all", {"auto", "pairwise", "packed", "bruck", "library"},
             kNetwork<&W::all_to_all>, "The all-to-all between nodes."),

      // Up to here, saving a step matters more than the bytes.
      Bytes("whole_bytes", 32 * kKiB, 0, kGiB, kNode<&N::most_bytes_reduced_whole>,
            "The most that a device reads from the others in a `whole` all-reduce."),
      Bytes("tree_bytes", 16 * kKiB, 0, kGiB, kNode<&N::most_bytes_in_tree>,
            "The largest `tree` all-reduce."),
      Number("tree_devices", 9, 2, 1 << 20, kNode<&N::least_members_for_tree>,
             "From this many devices on a node, they wait for each other along a tree."),
      Number("tree_children", 4, 1, 1 << 10, kNode<&N::most_children>,
             "The most children of a device at each level of that tree."),
      // Below these two, a second flag and a system call cost more than a second copy.
      Bytes("direct_bytes", 32 * kKiB, 0, kGiB, kNode<&N::least_direct_bytes_between_processes>,
            "The smallest direct read from another rank."),
      Bytes("direct_bytes_in_rank", 8 * kKiB, 0, kGiB, kNode<&N::least_direct_bytes_in_process>,
            "The same, if the devices are all of one rank."),
      // A virtual machine reports the whole cache of its host, which others use too.
      Bytes("cached_bytes", 64 * kMiB, 0, kGiB, kNode<&N::most_bytes_cached>,
            "A call that touches more than this, or than its share of the cache, is streamed."),
      Bytes("own_block_bytes", 4 * kMiB, 0, kGiB, kNode<&N::least_own_bytes_streamed>,
            "From this size, so is a device's own block of an all-gather or all-to-all."),
      Bytes("node_chunk_bytes", kMiB, 4 * kKiB, 64 * kMiB, kNode<&N::largest_chunk_bytes>,
            "The largest chunk on a node, unless half of the core's cache is less."),
      Bytes("slice_bytes", 4 * kKiB, 64, kMiB, kNode<&N::least_slice_bytes>,
            "The least room in such a chunk for each device."),

      Bytes("gather_bytes", 32 * kKiB, 0, 64 * kMiB, kNetwork<&W::most_bytes_gathered>,
            "The largest `gather` all-reduce, for all nodes together."),
      Bytes("doubling_bytes", 32 * kKiB, 0, kGiB, kNetwork<&W::most_bytes_doubled>,
            "The largest `doubling` all-reduce on three or more nodes."),
      // There it sends no more than halving does, but cannot be pipelined.
      Bytes("two_node_doubling_bytes", 256 * kKiB, 0, kGiB, kNetwork<&W::most_bytes_doubled_by_two>,
            "The same on two nodes."),
      // A network's offload is for short sums. Longer ones gain more from several senders.
      Bytes("library_bytes", 256 * kKiB, 0, kGiB, kNetwork<&W::most_bytes_in_library>,
            "The largest `library` all-reduce."),
      // Between two nodes one direct exchange is as good as anything that a library can do.
      Number("library_nodes", 3, 2, 1 << 20, kNetwork<&W::least_nodes_for_library>,
             "The fewest nodes for it."),
      Bytes("packed_bytes", 2 * kKiB, 0, kGiB, kNetwork<&W::most_bytes_packed>,
            "The largest block, from one device to another, of a `packed` all-to-all."),
      // Bruck's exchange passes each byte on several times, to save messages.
      Bytes("bruck_bytes", 2 * kKiB, 0, kGiB, kNetwork<&W::most_bytes_for_bruck>,
            "The most that one node has for another in a `bruck` all-to-all."),
      Number("bruck_nodes", 8, 2, 1 << 20, kNetwork<&W::least_nodes_for_bruck>,
             "The fewest nodes for it."),
      Number("one_step_nodes", 4, 1, 1 << 20, kNetwork<&W::most_nodes_in_one_step>,
             "Up to this many nodes of one device each gather or scatter in one step."),
      // Each peer takes up to three requests, and one more at the first contact.
      Number("window", 12, 1, 1 << 10, kNetwork<&W::window>,
             "The peers that a device exchanges with at once in an all-to-all."),
      Bytes("network_chunk_bytes", 512 * kKiB, 4 * kKiB, 64 * kMiB, kNetwork<&W::chunk_bytes>,
            "A chunk between nodes."),
      Number("chunks_in_flight", 4, 1, 16, kNetwork<&W::chunks_in_flight>,
             "The chunks that are on the network at once."),
      Number("senders", 4, 1, 1 << 10, kNetwork<&W::most_senders>,
             "The most devices of a node that share the sending of one chunk or packed message."),
      Bytes("sender_bytes", 128 * kKiB, 64, kGiB, kNetwork<&W::least_bytes_for_sender>,
            "The least that each of them sends."),
      // Each wait costs one round trip.
      Number("messages_ahead", 512, 1, 1 << 30, kNetwork<&W::most_messages_ahead>,
             "How many messages a device sends to a silent one, before it waits for that."),
      Bytes("bytes_ahead", 8 * kMiB, 0, 1024 * kGiB, kNetwork<&W::most_bytes_ahead>,
            "The same in bytes."),
      // Up to here, two copies cost less than a message of its own for the envelope.
      Bytes("enclosed_bytes", 32 * kKiB, 0, kMiB, kNetwork<&W::most_bytes_enclosed>,
            "The most data that travel inside their envelope."),
      // A power of two plus the library's header just overflows its last packet. The rest does not.
      Bytes("head_bytes", kKiB, 0, kMiB, kNetwork<&W::head_bytes>,
            "How much of a larger message travels there."),

      // Fusing costs two copies, and saves a call.
      Bytes("node_fusion_bytes", 8 * kKiB, 0, kGiB, Field<&Tuning::most_bytes_fused_on_node>,
            "The largest array that is fused in a group on one node."),
      Bytes("network_fusion_bytes", 256 * kKiB, 0, kGiB,
            Field<&Tuning::most_bytes_fused_between_nodes>,
            "The same in a group that spans nodes."),
      Bytes("bucket_bytes", 4 * kMiB, 0, kGiB, Field<&Tuning::bucket_bytes>,
            "The most that fused arrays take together."),
      // Handing it to a thread takes some tens of microseconds.
      Bytes("overlap_bytes", kMiB, 1, 1024 * kGiB, ReadByPython,
            "The smallest array that travels while the program computes."),
      // From here a huge page is sure to fit. NumPy draws the same line.
      Bytes("large_buffer_bytes", 4 * kMiB, 64 * kKiB, kGiB, Field<&Tuning::large_buffer_bytes>,
            "The smallest buffer that gets huge pages and is kept."),
      // A program that waits may hold two.
      Number("extra_threads", 32, 2, 1 << 10, Field<&Tuning::extra_threads>,
             "The threads that XLA gets once several threads of the script give it work."),

      Bytes("sharded_bytes", 64 * kKiB, 1, 1024 * kGiB, ReadByPython,
            "The smallest array whose FFT, sort or indexing may run on the shards."),
      Bytes("whole_array_bytes", 16 * kMiB, 1, 1024 * kGiB, ReadByPython,
            "Time may be spent to keep a larger array in shards. Rank 0 names one that is whole."),

      Number("node_spins", 128, 0, 1 << 20, kNode<&N::patience, &Patience::spins>,
             "How often a device looks at a flag before it yields its core."),
      // Several times the cost of sleeping and being woken.
      Number("node_polling_us", 500, 0, 500'000, kNode<&N::patience, &Patience::polling>,
             "For how many microseconds it then yields, before it sleeps."),
      Number("node_sleep_us", 100'000, 100, 200'000, kNode<&N::patience, &Patience::longest_sleep>,
             "Its longest sleep. A raised flag wakes it at once."),
      Number("network_spins", 32, 1, 1 << 16, kNetwork<&W::patience, &Patience::spins>,
             "How often a device polls MPI before it yields its core."),
      Number("network_polling_us", 2000, 0, 500'000, kNetwork<&W::patience, &Patience::polling>,
             "For how many microseconds it then yields, before it sleeps."),
      Number("network_sleep_us", 10'000, 100, 200'000,
             kNetwork<&W::patience, &Patience::longest_sleep>, "Its longest sleep between polls."),
      // Many transports move data only while they are polled.
      Bytes("slowest_link_bytes", 100 * kMiB, kMiB, 1024 * kGiB,
            kNetwork<&W::slowest_bytes_per_second>,
            "A device polls for one more second for each so many bytes that it has under way."),
  };
}

}  // namespace

const std::vector<Knob>& Knobs() {
  static const auto* const knobs = new std::vector<Knob>(Table());
  return *knobs;
}

Tuning::Tuning(const std::map<std::string, std::uint64_t>& changes) {
  for (const Knob& knob : Knobs()) knob.set(*this, knob.usual);
  for (const auto& change : changes) {
    const auto knob = std::find_if(Knobs().begin(), Knobs().end(),
                                   [&](const Knob& each) { return each.name == change.first; });
    if (knob == Knobs().end() || change.second < knob->least || change.second > knob->most) {
      Throw("cannot tune ", change.first, " to ", change.second);
    }
    knob->set(*this, change.second);
  }
  const bool is_turned_off =
      !network.library_all_reduce && changes.count("library_all_reduce") != 0;
  if (network.all_reduce == NetworkAllReduce::kLibrary && is_turned_off) {
    Throw("JAXMPI_TUNE has both network_all_reduce=library and library_all_reduce=off. Drop one.");
  }
}

}  // namespace jaxmpi
