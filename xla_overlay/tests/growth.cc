// Prints the manual's table of growth. With layouts as arguments, such as 64x16, it prints theirs.
#include <cstdio>

#include "xla_overlay/tests/simulator.h"

int main(int count, char** arguments) {
  using namespace jaxmpi;
  std::vector<std::string> layouts(arguments + 1, arguments + count);
  if (layouts.empty()) layouts = {"1x8", "1x128", "2x128", "16x8", "256x4"};
  std::puts(
      "| Nodes × devices | Call | Flags polled | Steps between nodes | Messages a node | "
      "KiB a node | Open requests |\n|---|---|--:|--:|--:|--:|--:|");
  for (const std::string& layout : layouts) {
    int nodes = 0;
    int devices = 0;
    char times = 0;
    std::istringstream(layout) >> nodes >> times >> devices;
    CHECK(nodes > 0 && times == 'x' && devices > 0, layout, " is no layout, such as 64x16");
    Simulator simulator(std::vector<int>(nodes, devices));
    const std::tuple<const char*, Kind, std::size_t> calls[] = {
        {"all-reduce, 64 B", Kind::kAllReduce, 16},
        {"all-to-all, 64 B a pair", Kind::kAllToAll, 16},
        {"all-reduce, 1 MiB", Kind::kAllReduce, 1 << 18}};
    for (const auto& [name, kind, length] : calls) {
      const Cost cost = simulator.Measure({kind, length, false, Ring(simulator.size())});
      std::printf("| %d × %d | %s | %zu | %zu | %zu | %.1f | %zu |\n", nodes, devices, name,
                  cost.flags, cost.network_steps, cost.messages_of_node,
                  static_cast<double>(cost.bytes_of_node) / 1024, cost.open_requests);
    }
  }
}
