// Runs the transducer's loss and its backward pass on the tensors of one safetensors file, and writes the
// losses, the gradients, the time and the memory to another.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <chrono>
#include <fstream>
#include <span>

#include "dtrain/checkpoint/safetensors.hpp"
#include "dtrain/ops/transducer.hpp"

namespace {

/// Reads a size from /proc/self/status. The peak that getrusage gives would include the parent's.
int64_t status_bytes(std::string_view name) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == name) status >> kibibytes;
  }
  return kibibytes * 1024;
}

std::vector<int64_t> integers(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<int64_t>(), tensor.const_data_ptr<int64_t>() + tensor.numel()};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span arguments(argv, argc);
  if (argc != 3) throw std::runtime_error("Usage: transducer-loss IN.safetensors OUT.safetensors");
  at::set_num_threads(1);
  const dtrain::NamedTensors read = dtrain::checkpoint::read_safetensors(arguments[1], [] {});
  std::map<std::string, at::Tensor> given(read.begin(), read.end());
  const std::array names = {"encoded", "predicted", "weight", "bias"};
  for (const char* name : names) given.at(name).requires_grad_();

  const int64_t before = status_bytes("VmRSS:");
  const auto start = std::chrono::steady_clock::now();
  const at::Tensor losses =
      dtrain::ops::transducer_loss(given["encoded"], given["predicted"], given["weight"], given["bias"],
                                   {.labels = given.at("labels"),
                                    .frames = integers(given.at("frames")),
                                    .counts = integers(given.at("counts"))});
  losses.sum().backward();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  dtrain::NamedTensors results = {{"bytes", at::tensor(status_bytes("VmHWM:") - before)},
                                  {"seconds", at::tensor(seconds.count())},
                                  {"losses", losses.detach()}};
  for (const char* name : names) results.emplace_back(name, given[name].grad().contiguous());
  dtrain::checkpoint::write_safetensors(arguments[2], results, {});
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
